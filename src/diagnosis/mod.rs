//! What `explain`, `volumes` and `doctor` find out. Each gathers facts and applies plain rules to them;
//! none changes anything.

mod advice;
pub mod checkup;
pub(crate) mod classes;
pub mod explanation;
pub mod inventory;
pub(crate) mod migration;
mod rules;
pub(crate) mod troubles;
pub(crate) mod workloads;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Problem,
    Warning,
    Ok,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// A word for programs to match, such as `zone-without-nodes`.
    pub code: &'static str,
    pub severity: Severity,
    pub summary: String,
    pub fixes: Vec<Fix>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Fix {
    pub advice: String,
    /// Quoted for a POSIX shell.
    pub command: Option<String>,
}

impl Finding {
    fn problem(code: &'static str, summary: impl Into<String>) -> Self {
        Self { code, severity: Severity::Problem, summary: summary.into(), fixes: Vec::new() }
    }

    fn warning(code: &'static str, summary: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::problem(code, summary) }
    }

    fn ok(code: &'static str, summary: impl Into<String>) -> Self {
        Self { severity: Severity::Ok, ..Self::problem(code, summary) }
    }

    fn fix(mut self, advice: impl Into<String>, command: impl Into<Option<String>>) -> Self {
        self.fixes.push(Fix { advice: advice.into(), command: command.into() });
        self
    }
}

pub fn has_problem(findings: &[Finding]) -> bool {
    findings.iter().any(|finding| finding.severity == Severity::Problem)
}
