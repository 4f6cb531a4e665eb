//! Reads and writes durations.

use std::time::Duration;

pub(super) fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text.trim()) {
        Ok(duration) if duration <= Duration::from_secs(365 * 86_400) => Ok(duration),
        Ok(_) => Err("that is more than a year".to_owned()),
        Err(error) => Err(format!("{error}; write it like 500ms, 10s or 1h30m")),
    }
}

/// Writes a time in its two largest units, rounded up.
pub(super) fn roughly(seconds: u64) -> String {
    match seconds {
        0..120 => format!("{seconds}s"),
        120..=3540 => format!("{}m", seconds.div_ceil(60)),
        3541..=172_800 => format!("{}h{:02}m", seconds.div_ceil(60) / 60, seconds.div_ceil(60) % 60),
        _ => format!("{}d{}h", seconds.div_ceil(3600) / 24, seconds.div_ceil(3600) % 24),
    }
}
