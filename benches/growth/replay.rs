//! Gets the steward's steps from `zonal-csi grow --replay`.

use std::{collections::BTreeMap, fmt::Write, path::Path, process::Command};

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::{
    ebs::{self, CEILING_GIB, Limit, Score},
    traces::Trace,
};

const START: usize = 1_800_000_000;

#[derive(Deserialize)]
struct Output {
    steps: Vec<Step>,
}

#[derive(Deserialize)]
struct Step {
    time: usize,
    size_gib: f64,
}

/// Returns the size that is asked for, by minute. A demand that is not a number is a missed sample.
pub fn steps(binary: &Path, trace: &Trace, limit: Limit) -> Result<BTreeMap<usize, f64>> {
    let mut text = "time,used_bytes\n".to_owned();
    for (minute, gib) in trace.demand.iter().enumerate() {
        writeln!(text, "{},{:.0}", START + minute * 60, gib * f64::from(1 << 30))?;
    }
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, text)?;
    let mut command = Command::new(binary);
    command.env_clear().args(["grow", "--output=json", "--replay"]).arg(file.path());
    command.args([format!("--size={}Gi", trace.size_gib), format!("--limit={CEILING_GIB}Gi")]);
    let output = command.args((limit == Limit::SixHours).then_some("--six-hour-rule")).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let Output { steps } = serde_json::from_slice(&output.stdout)?;
    Ok(steps.iter().map(|step| ((step.time - START) / 60, step.size_gib)).collect())
}

/// The steps are scored by the same model of EBS as the peers' are.
pub fn score(binary: &Path, trace: &Trace, limit: Limit) -> Result<Score> {
    let steps = steps(binary, trace, limit)?;
    Ok(ebs::run(trace, limit, |view| steps.get(&view.minute).copied()))
}
