//! The driver's name, as it goes into commands and into the names of objects.

use super::shell_word;

pub(crate) const DEFAULT_DRIVER_NAME: &str = "zonal.ebs.csi";

/// Returns what a printed command has to end in, which for the default name is nothing.
pub(crate) fn driver_flag(driver: &str) -> String {
    if driver == DEFAULT_DRIVER_NAME {
        String::new()
    } else {
        format!(" --driver-name {}", shell_word(driver))
    }
}

/// Returns the name as both a Lease's name and a Nomad variable's path may have it.
pub(crate) fn dashed(driver: &str) -> String {
    driver.to_ascii_lowercase().replace('.', "-")
}
