//! The migration of a Nomad cluster. Its jobs are edited in place, so that they keep their plugin id, their placement
//! and their credentials.

use serde::Serialize;

use super::{BEFORE_GOING_BACK, FlagCheck, Migration, differs, flag_findings, parameters, split_image, step};
use crate::{
    diagnosis::{Finding, Severity},
    model::INCUMBENT_DRIVER_NAME,
    orchestrator::nomad::incumbent::{PluginTask, RegisteredVolume},
};

#[derive(Serialize)]
pub(crate) struct TaskChange {
    pub job: String,
    pub task: String,
    /// The image's own user is not root, and only root can use the directory of the plugin's socket.
    pub user: &'static str,
    /// There is none for a task that runs a command of the host.
    pub image: Option<String>,
    pub args: Vec<String>,
}

/// `volumes` is `None` if only a job's file was read.
pub(crate) fn migrate(
    tasks: &[PluginTask],
    volumes: Option<&[RegisteredVolume]>,
    image: Option<&str>,
    check: FlagCheck,
) -> Migration {
    let (mut changes, mut findings) = (Vec::new(), Vec::new());
    let version = env!("CARGO_PKG_VERSION");
    let image = match image {
        Some(image) if split_image(image).1.is_some() => image.to_owned(),
        Some(repository) => format!("{repository}:{version}"),
        None => {
            findings.push(
                Finding::warning("image", "The changes name no image that clients can pull.")
                    .fix("Pass yours with --image.", None),
            );
            format!("localhost/zonal-csi:{version}")
        }
    };
    for task in tasks {
        let owner = format!("task {} of job {}", task.name, task.job);
        let mut args = task.args.clone();
        args.retain(|arg| !arg.starts_with("--driver-name="));
        if args.first().is_none_or(|mode| mode.starts_with('-')) {
            args.insert(0, "all".to_owned());
        }
        args.push(format!("--driver-name={INCUMBENT_DRIVER_NAME}"));
        findings.extend(flag_findings(&owner, &without_variables(&args), check));
        findings.extend(program_findings(&owner, task));
        if args.first().is_some_and(|mode| mode != "node")
            && !args.iter().any(|arg| arg.starts_with("--default-zone"))
        {
            findings.push(
                differs(format!("With the {owner}, a volume that has no topology_request is created in the controller's own zone, and not in the region's first."))
                    .fix("To choose that zone, add --default-zone.", None),
            );
        }
        changes.push(TaskChange {
            job: task.job.clone(),
            task: task.name.clone(),
            user: "root",
            image: (!task.is_on_host).then(|| image.clone()),
            args,
        });
    }
    findings.extend(volumes.map_or_else(unread_volumes, volume_findings));

    let steps = vec![
        step("Keep a copy of each job, for the way back.", None),
        step(
            "Let every creation of a volume finish. Then make the changes, and run each job again. Mounted volumes keep working.",
            None,
        ),
        step(
            "Run the steward as docs/install-nomad.md says, with the same --driver-name in its extra_args, so that a dead client's volumes are freed.",
            None,
        ),
    ];
    let steps_back =
        vec![step(BEFORE_GOING_BACK, None), step("Stop the steward, and run the old jobs again.", None)];
    Migration { values: None, tasks: changes, findings, steps, steps_back }
}

fn program_findings(owner: &str, task: &PluginTask) -> Vec<Finding> {
    let PluginTask { program, .. } = task;
    let mut findings = Vec::new();
    if !program.is_empty() && !["ebs", "${"].iter().any(|word| program.contains(word)) {
        let summary =
            format!("The {owner} runs {program}, which may be another driver than aws-ebs-csi-driver.");
        findings
            .push(Finding::warning("unchecked", summary).fix("If it is, leave this task as it is.", None));
    }
    if task.is_on_host {
        findings.push(differs(format!("The {owner} runs a command of the host.")).fix(
            "Point that at zonal-csi's binary. A node plugin also needs the host to have blkid and each filesystem's tools.",
            None,
        ));
    } else if task.has_entrypoint {
        findings.push(
            differs(format!("The {owner} has a command or an entrypoint."))
                .fix("Remove that, as the new args have the mode.", None),
        );
    }
    findings
}

/// Leaves out each flag whose value Nomad fills in when the task starts.
fn without_variables(args: &[String]) -> Vec<String> {
    let mut literal = Vec::new();
    for arg in args {
        if !arg.contains("${") {
            literal.push(arg.clone());
        } else if !arg.starts_with('-') {
            literal.pop_if(|flag| flag.starts_with('-') && !flag.contains('='));
        }
    }
    literal
}

fn unread_volumes() -> Vec<Finding> {
    let finding = Finding::warning("unchecked", "A job's file does not show the parameters of the volumes.");
    vec![finding.fix("To check those, set NOMAD_ADDR, and run this without --job.", None)]
}

fn volume_findings(volumes: &[RegisteredVolume]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for RegisteredVolume { name, parameters, names_its_filesystem } in volumes {
        let owner = format!("the specification of volume {name}");
        // The volume exists, so a parameter that is refused at creation does it no harm.
        let harmless = |it: Finding| Finding { severity: Severity::Warning, ..it };
        findings.extend(parameters::of_volumes(&owner, parameters).into_iter().map(harmless));
        let asked = parameters::value(parameters, "fsType")
            .filter(|it| !names_its_filesystem && !["", "ext4"].contains(it));
        findings.extend(asked.map(|asked| {
            differs(format!("Volume {name} has the parameter fsType. It keeps its ext4, but a new volume like it gets {asked}."))
        }));
    }
    findings
}
