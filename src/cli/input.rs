//! Reads a file that a flag names.

use std::{fs, io, path::Path};

/// `-` stands for standard input.
pub(super) fn read_text(path: &Path) -> anyhow::Result<String> {
    Ok(if path == "-" { io::read_to_string(io::stdin())? } else { fs::read_to_string(path)? })
}
