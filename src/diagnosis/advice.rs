//! The commands that `explain` suggests. People paste them, so every name in one is quoted.

use crate::{
    model::{InstanceId, VolumeId},
    orchestrator::usage::{ClaimName, Node},
};

pub const REFUSALS: &str = "kubectl get events -n default --field-selector reason=NotFenced";

pub fn on_instance(verb: &str, instance: &InstanceId) -> String {
    format!("aws ec2 {verb}-instances --instance-ids {instance}")
}

pub fn detach(volume: &VolumeId, instance: &InstanceId) -> String {
    format!("aws ec2 detach-volume --volume-id {volume} --instance-id {instance}")
}

/// Returns the `zonal-csi move` command for this volume, without `--to` or `--abort`.
pub fn move_of(volume: &VolumeId, claim: Option<&ClaimName>) -> String {
    match claim {
        None => format!("zonal-csi move {volume}"),
        Some(claim @ ClaimName::Kubernetes { .. }) => {
            format!("zonal-csi move --pvc {}", shell_word(&claim.to_string()))
        }
        Some(ClaimName::Nomad { namespace, id }) => {
            format!("{}zonal-csi move --nomad-volume {}", in_namespace(namespace), shell_word(id))
        }
    }
}

pub fn describe(claim: &ClaimName) -> String {
    match claim {
        ClaimName::Kubernetes { namespace, name } => {
            format!("kubectl describe pvc -n {} {}", shell_word(namespace), shell_word(name))
        }
        ClaimName::Nomad { namespace, id } => {
            format!("{}nomad volume status {}", in_namespace(namespace), shell_word(id))
        }
    }
}

pub fn uncordon(claim: &ClaimName, node: &Node) -> String {
    match claim {
        ClaimName::Kubernetes { .. } => format!("kubectl uncordon {}", shell_word(&node.id)),
        ClaimName::Nomad { .. } => format!("nomad node eligibility -enable {}", shell_word(&node.id)),
    }
}

pub fn cordon(claim: &ClaimName, node: &Node) -> String {
    match claim {
        ClaimName::Kubernetes { .. } => format!("kubectl cordon {}", shell_word(&node.id)),
        ClaimName::Nomad { .. } => format!("nomad node eligibility -disable {}", shell_word(&node.id)),
    }
}

/// Returns the command that tells the orchestrator that a node, whose instance is off, no longer uses the
/// volume. Nomad has none that works, so there it is the command that finds the steward.
pub fn release(claim: &ClaimName, node: &Node) -> String {
    match claim {
        ClaimName::Kubernetes { .. } => {
            format!(
                "kubectl taint node {} node.kubernetes.io/out-of-service=nodeshutdown:NoExecute",
                shell_word(&node.id)
            )
        }
        ClaimName::Nomad { .. } => "nomad job status -namespace zonal-csi zonal-csi-steward".to_owned(),
    }
}

fn in_namespace(namespace: &str) -> String {
    if namespace == "default" { String::new() } else { format!("NOMAD_NAMESPACE={} ", shell_word(namespace)) }
}

pub(crate) fn shell_word(text: &str) -> String {
    if !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c)) {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_any_name_as_one_word() {
        for name in ["data", "data[0]", "it's; echo $(id) `id`", "", "a b\n*"] {
            let script = format!("printf '<%s>' {}", shell_word(name));
            let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
            assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("<{name}>"));
        }
    }
}
