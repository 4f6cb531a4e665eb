//! What `doctor` says about a cluster's StorageClasses.

use super::Finding;
use crate::{
    model::{DEFAULT_DRIVER_NAME, INCUMBENT_DRIVER_NAME, listed, shell_word},
    orchestrator::kubernetes::classes::{Class, IS_DEFAULT},
};

/// `classes` has the oldest first.
pub(crate) fn findings(classes: &[Class]) -> Vec<Finding> {
    let is_ours =
        |class: &&Class| [DEFAULT_DRIVER_NAME, INCUMBENT_DRIVER_NAME].contains(&&*class.provisioner);
    let mut findings: Vec<_> = classes.iter().filter(is_ours).filter_map(untested_key).collect();
    let mut defaults: Vec<_> = classes.iter().filter(|class| class.is_default).collect();
    if let Some(Class { name, .. }) = defaults.pop().filter(|newest| is_ours(newest) && !defaults.is_empty())
    {
        let others = listed(defaults.iter().map(|class| &class.name));
        let summary =
            format!("{name} is the newest default class, so new claims get it in place of {others}.");
        findings.push(Finding::warning("classes", summary).fix(
            "If you did not mean that, render the chart with mayBecomeDefaultClass: false, or run:",
            format!("kubectl annotate storageclass {} {IS_DEFAULT}-", shell_word(name)),
        ));
    }
    findings
}

/// No dry run shows whether a key can be used.
fn untested_key(Class { name, parameters, .. }: &Class) -> Option<Finding> {
    let (_, key) =
        parameters.iter().find(|(key, value)| key.eq_ignore_ascii_case("kmsKeyId") && !value.is_empty())?;
    let summary = format!("StorageClass {name} uses the KMS key {key}, which only a real volume can test.");
    Some(Finding::warning("kms", summary).fix("Pass it to zonal-csi selftest with --kms-key.", None))
}
