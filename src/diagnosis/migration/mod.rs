//! What `migrate` finds out: how to put this driver in aws-ebs-csi-driver's place, and what would then differ.

mod installed;
pub(crate) mod kubernetes;
pub(crate) mod nomad;
mod parameters;
mod values;

use serde::Serialize;
use serde_json::Value;

use super::{Finding, Fix};

#[derive(Default, Serialize)]
pub(crate) struct Migration {
    /// Our chart's values. There are none for Nomad.
    pub values: Option<Value>,
    /// What to change in the plugin's jobs. There are none for Kubernetes.
    pub tasks: Vec<nomad::TaskChange>,
    pub findings: Vec<Finding>,
    pub steps: Vec<Fix>,
    pub steps_back: Vec<Fix>,
}

/// Tries arguments on the driver's own parser. The first is the mode. Fails with what the driver would say.
pub(crate) type FlagCheck<'a> = &'a dyn Fn(&[String]) -> Result<(), String>;

const BEFORE_GOING_BACK: &str = "Let every creation of a volume finish, and finish or abort every move. aws-ebs-csi-driver \
    does not mount btrfs, and does not refuse the source of a move, which holds old data.";

fn step(advice: impl Into<String>, command: impl Into<Option<String>>) -> Fix {
    Fix { advice: advice.into(), command: command.into() }
}

fn unsupported(summary: impl Into<String>) -> Finding {
    Finding::problem("unsupported", summary)
}

fn differs(summary: impl Into<String>) -> Finding {
    Finding::warning("differs", summary)
}

/// What to know about the arguments of one of the plugin's modes. The first is the mode.
fn flag_findings(owner: &str, args: &[String], check: FlagCheck) -> Vec<Finding> {
    let is_on = |flag: &str| args.iter().any(|arg| arg.strip_suffix("=true").unwrap_or(arg) == flag);
    let features = [
        (is_on("--enable-node-local-volumes"), "node-local volumes"),
        (is_on("--windows-host-process"), "Windows"),
        (args.iter().any(|arg| arg.contains("metadata-labeler")), "the metadata labeler"),
    ];
    let asked = features.into_iter().filter(|(is_asked, _)| *is_asked);
    let mut findings: Vec<_> = asked
        .map(|(_, feature)| {
            unsupported(format!("{owner} asks for {feature}, which zonal-csi does not have."))
        })
        .collect();
    findings.extend(
        check(args)
            .err()
            .map(|error| unsupported(format!("zonal-csi would refuse the flags of {owner}: {error}."))),
    );
    for pair in args.windows(2) {
        if let [flag, value] = pair
            && value.eq_ignore_ascii_case("false")
            && check(&[args[..1].to_vec(), vec![flag.clone()]].concat()).is_ok()
        {
            findings.push(differs(format!(
                "{owner} has {flag} {value}, which aws-ebs-csi-driver takes as true, and zonal-csi as false."
            )));
        }
    }
    findings
}

/// Splits an image's name into its repository and its tag. A digest counts as part of the tag.
fn split_image(image: &str) -> (&str, Option<&str>) {
    let name = image.rfind('/').map_or(0, |slash| slash + 1);
    let colon = image.char_indices().find(|(index, character)| *index >= name && *character == ':');
    match colon.and_then(|(index, _)| image.split_at_checked(index)) {
        Some((repository, tag)) => (repository, tag.strip_prefix(':')),
        None => (image, None),
    }
}
