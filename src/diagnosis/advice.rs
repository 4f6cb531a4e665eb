//! The commands that `explain` suggests. People paste them, so every name in one is quoted.

pub(crate) use crate::orchestrator::growth::allow_expansion;
use crate::{
    model::{InstanceId, VolumeId, quoted, shell_word},
    orchestrator::{
        inspection::{ClaimFacts, IdleController, Owner},
        nomad::{STEWARD_JOB, STEWARD_NAMESPACE},
        usage::{ClaimName, Node},
    },
};

pub const REFUSALS: &str = "kubectl get events -n default --field-selector reason=NotFenced";

pub fn on_instance(verb: &str, instance: &InstanceId) -> String {
    format!("aws ec2 {verb}-instances --instance-ids {instance}")
}

pub fn detach(volume: &VolumeId, instance: &InstanceId) -> String {
    format!("aws ec2 detach-volume --volume-id {volume} --instance-id {instance}")
}

/// Returns the `zonal-csi move` command for this volume, without `--to` or `--abort`.
pub fn move_of(volume: &VolumeId, claim: Option<&ClaimFacts>) -> String {
    match claim {
        Some(claim) => claim.usage.claim.move_command(&[], claim.driver.as_deref()),
        None => format!("zonal-csi move {volume}"),
    }
}

pub fn orchestrator(claim: &ClaimName) -> &'static str {
    match claim {
        ClaimName::Kubernetes { .. } => "Kubernetes",
        ClaimName::Nomad { .. } => "Nomad",
    }
}

pub fn describe(claim: &ClaimName) -> String {
    match claim {
        ClaimName::Kubernetes { namespace, name } => kubectl(namespace, "describe pvc", name),
        ClaimName::Nomad { namespace, id } => nomad(namespace, "volume status", id),
    }
}

pub fn describe_workload(owner: &Owner) -> String {
    match owner {
        Owner::Pod { namespace, name } => kubectl(namespace, "describe pod", name),
        Owner::Job { namespace, allocation: Some(id), .. } => nomad(namespace, "alloc status", id),
        Owner::Job { namespace, id, .. } => nomad(namespace, "job status", id),
    }
}

pub fn explain_workload(owner: &Owner) -> String {
    match owner {
        Owner::Pod { namespace, name } => {
            format!("zonal-csi explain --pod {}", shell_word(&format!("{namespace}/{name}")))
        }
        Owner::Job { namespace, id, .. } => {
            format!("{}zonal-csi explain --job {}", in_namespace(namespace), shell_word(id))
        }
    }
}

pub fn deregister(claim: &ClaimName) -> String {
    let (namespace, id) = claim.parts();
    nomad(namespace, "volume deregister", id)
}

pub fn resize(claim: &ClaimName, size_gib: u32) -> String {
    let ClaimName::Kubernetes { namespace, name } = claim else {
        return format!(
            "zonal-csi modify --nomad-volume {} --size {size_gib}GiB",
            shell_word(&claim.to_string())
        );
    };
    let patch = serde_json::json!({ "spec": { "resources": { "requests": { "storage": format!("{size_gib}Gi") } } } });
    format!("{} -p '{patch}'", kubectl(namespace, "patch pvc", name))
}

pub fn opting_in(claim: &ClaimName) -> String {
    match claim {
        ClaimName::Kubernetes { .. } => {
            "annotate its claim with a size as zonal.ebs.csi/grow-up-to".to_owned()
        }
        ClaimName::Nomad { namespace, id } => {
            // A variable's path cannot hold every id.
            let name = id.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_~".contains(c), "-");
            let items = if name == *id { String::new() } else { format!(", and {} as id,", quoted(id)) };
            format!(
                "put a size as grow_up_to{items} in the variable zonal-csi/volumes/{namespace}/{name} of the namespace {STEWARD_NAMESPACE}"
            )
        }
    }
}

pub fn on_controller(verb: &str, controller: &IdleController) -> String {
    kubectl(&controller.namespace, &format!("{verb} deployment"), &controller.name)
}

pub fn on_steward(verb: &str) -> String {
    format!("nomad job {verb} -namespace {STEWARD_NAMESPACE} {STEWARD_JOB}")
}

pub fn pod_log(namespace: &str, name: &str) -> String {
    kubectl(namespace, "logs", name) + " --all-containers --tail=20"
}

/// Only the leader logs, and the command cannot know which allocation that is.
pub fn steward_log() -> String {
    let ids = r#"'{{range .}}{{if eq .ClientStatus "running"}}{{println .ID}}{{end}}{{end}}'"#;
    format!(
        "nomad job allocs -namespace {STEWARD_NAMESPACE} -t {ids} {STEWARD_JOB} | \
         xargs -n 1 nomad alloc logs -namespace {STEWARD_NAMESPACE} -stderr -tail -n 20"
    )
}

/// The selector spares a pod of the same name that has replaced this one on another node.
pub fn force_delete(namespace: &str, pod: &str, node: &str) -> String {
    let selector = shell_word(&format!("spec.nodeName={node},metadata.name={pod}"));
    format!("kubectl delete pods -n {} --field-selector {selector} --force", shell_word(namespace))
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

pub fn taint(node: &Node) -> String {
    format!(
        "kubectl taint node {} node.kubernetes.io/out-of-service=nodeshutdown:NoExecute",
        shell_word(&node.id)
    )
}

pub fn nomad(namespace: &str, subcommand: &str, id: &str) -> String {
    format!("{}nomad {subcommand} {}", in_namespace(namespace), shell_word(id))
}

fn kubectl(namespace: &str, subcommand: &str, name: &str) -> String {
    format!("kubectl {subcommand} -n {} {}", shell_word(namespace), shell_word(name))
}

/// Even the default namespace is named, because the operator's shell may have another one set.
fn in_namespace(namespace: &str) -> String {
    format!("NOMAD_NAMESPACE={} ", shell_word(namespace))
}
