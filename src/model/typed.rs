//! Values as people type them: case and stray spaces do no harm, and anything else is refused.

use super::{Error, Result, quoted};

pub fn boolean(key: &str, value: &str) -> Result<bool> {
    match value.trim().to_ascii_lowercase().as_str() {
        "true" => Ok(true),
        // "yes" and "1" stay refused: aws-ebs-csi-driver takes them as false, so either reading would surprise.
        "false" | "no" | "off" | "0" | "" => Ok(false),
        _ => Err(Error::invalid(format!("{key} must be \"true\" or \"false\", not {}", quoted(value)))),
    }
}

/// A whole number that fits EC2's 32-bit fields.
pub fn number(key: &str, value: &str) -> Result<u32> {
    value.trim().parse::<i32>().ok().and_then(|number| u32::try_from(number).ok()).ok_or_else(|| {
        Error::invalid(format!(
            "{key} must be a whole number without a unit, such as \"3000\", not {}",
            quoted(value)
        ))
    })
}

/// A number where zero or nothing means "not set".
pub fn optional_number(key: &str, value: &str) -> Result<Option<u32>> {
    if value.trim().is_empty() {
        return Ok(None);
    }
    Ok(Some(number(key, value)?).filter(|number| *number > 0))
}

/// The candidate that `text` most resembles, ignoring case.
pub fn nearest<'a>(text: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let text: String = text.chars().take(64).flat_map(char::to_lowercase).collect();
    let likeness = |candidate: &str| strsim::jaro_winkler(&text, &candidate.to_lowercase());
    candidates.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}
