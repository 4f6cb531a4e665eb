//! Adapts the commands that `explain` suggests to the way in which it was run, so that they work when pasted.

use std::path::Path;

use crate::{diagnosis::Finding, model::shell_word};

const PLUGIN_FILE: &str = "kubectl-zonal";

pub(super) struct Pasting<'a> {
    pub region: &'a str,
    /// The region came from a node's zone, where other commands do not look for it.
    pub is_region_from_cluster: bool,
    pub kubeconfig: Option<&'a Path>,
}

pub(super) fn is_kubectl_plugin() -> bool {
    std::env::args_os().next().is_some_and(|path| Path::new(&path).ends_with(PLUGIN_FILE))
}

impl Pasting<'_> {
    /// Adapts several commands at once. The parentheses keep the variable out of the operator's own shell.
    pub fn with_kubeconfig(commands: &str, kubeconfig: Option<&Path>) -> String {
        kubeconfig.map_or_else(
            || commands.to_owned(),
            |path| format!("(export KUBECONFIG={}\n{commands}\n)", shell_word(&path.to_string_lossy())),
        )
    }

    /// Adapts one command that reads the kubeconfig.
    pub fn prefixed(command: &str, kubeconfig: Option<&Path>) -> String {
        let variable = kubeconfig.map(|path| format!("KUBECONFIG={} ", shell_word(&path.to_string_lossy())));
        let command = match command.strip_prefix("zonal-csi ").filter(|_| is_kubectl_plugin()) {
            Some(rest) => format!("kubectl zonal {rest}"),
            None => command.to_owned(),
        };
        variable.unwrap_or_default() + &command
    }

    pub fn adapt<'f>(&self, findings: impl Iterator<Item = &'f mut Finding>) {
        for command in findings.flat_map(|finding| &mut finding.fixes).filter_map(|fix| fix.command.as_mut())
        {
            *command = self.adapted(command);
        }
    }

    fn adapted(&self, command: &str) -> String {
        let region = shell_word(self.region);
        let program = command.split(' ').find(|word| !word.contains('=')).unwrap_or_default();
        match program {
            "aws" => format!("{command} --region {region}"),
            "zonal-csi" if self.is_region_from_cluster => {
                format!("AWS_REGION={region} {}", Self::prefixed(command, self.kubeconfig))
            }
            "kubectl" | "zonal-csi" => Self::prefixed(command, self.kubeconfig),
            _ => command.to_owned(),
        }
    }
}
