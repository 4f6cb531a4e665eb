//! The default of `--driver-name`, and its parser.

pub(super) use crate::model::DEFAULT_DRIVER_NAME;

pub(super) fn driver_name(text: &str) -> Result<String, &'static str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    let inside = text.chars().all(|c| is_plain(c) || c == '-' || c == '.');
    if text.len() <= 63 && inside && text.starts_with(is_plain) && text.ends_with(is_plain) {
        Ok(text.to_owned())
    } else {
        Err("a plugin's name is up to 63 letters, digits, dashes and dots, like a domain name")
    }
}
