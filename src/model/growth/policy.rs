//! What the owner of a claim has asked for.

use crate::model::{Error, Result, quoted, size};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Policy {
    pub ceiling_gib: u32,
    pub is_dry_run: bool,
}

/// A setting's name as the orchestrator spells it, and its value if it is set.
pub(crate) type Setting<'a> = (&'a str, Option<&'a str>);

impl Policy {
    /// Returns `None` if there is no ceiling, or it is turned off.
    pub fn parse(ceiling: Setting, dry_run: Setting) -> Result<Option<Self>> {
        let word = |value: Option<&str>| value.unwrap_or_default().trim().to_ascii_lowercase();
        if matches!(word(ceiling.1).as_str(), "" | "off" | "false" | "no" | "0") {
            return Ok(None);
        }
        let ceiling_gib = size::limit_gib(ceiling.1.unwrap_or_default());
        let ceiling_gib =
            ceiling_gib.map_err(|error| error.context(format_args!("correct {}", ceiling.0)))?;
        let is_dry_run = match word(dry_run.1).as_str() {
            "true" => true,
            "false" | "" => false,
            other => {
                return Err(Error::invalid(format!(
                    "{} must be true or false, not {}",
                    dry_run.0,
                    quoted(other)
                )));
            }
        };
        Ok(Some(Self { ceiling_gib, is_dry_run }))
    }
}
