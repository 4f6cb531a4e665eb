//! Sizes and spans of time, as people type and read them.

use bytesize::ByteSize;

use super::{Error, GIB, Result, quoted};

/// Parses `100Gi`, `100GiB` or `100 GB`, in any case. A bare number would be bytes, which nobody means.
pub(crate) fn bytes(text: &str) -> Result<u64> {
    let size = Some(text.trim()).filter(|text| text.ends_with(char::is_alphabetic));
    let size = size.and_then(|text| text.parse::<ByteSize>().ok()).map(|size| size.as_u64());
    size.filter(|bytes| *bytes > 0).ok_or_else(|| {
        Error::invalid(format!(
            "{} is not a size with a unit and above zero, such as 500Gi or 2Ti",
            quoted(text)
        ))
    })
}

/// Parses a volume's size, which EBS rounds up to whole GiB.
pub(crate) fn gib(text: &str) -> Result<u32> {
    u32::try_from(bytes(text)?.div_ceil(GIB))
        .map_err(|_| Error::invalid(format!("{} is too large", quoted(text))))
}

/// Parses a limit, and so rounds down.
pub(crate) fn limit_gib(text: &str) -> Result<u32> {
    match bytes(text)? / GIB {
        0 => Err(Error::invalid(format!("{} is less than the smallest volume, which has 1Gi", quoted(text)))),
        gib => Ok(u32::try_from(gib).unwrap_or(u32::MAX)),
    }
}

pub(crate) fn shown(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string()
}

/// Rounds a span of seconds to one unit, as befits a forecast.
pub(crate) fn roughly(seconds: f64) -> String {
    let (count, unit) = match seconds / 60.0 {
        minutes @ ..90.0 => (minutes.max(1.0), "minute"),
        minutes @ ..2880.0 => (minutes / 60.0, "hour"),
        minutes @ ..1_051_200.0 => (minutes / 1440.0, "day"),
        minutes => (minutes / 525_600.0, "year"),
    };
    format!("{:.0} {unit}{}", count.round(), if count < 1.5 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_may_be_typed_as_kubernetes_or_nomad_spell_it() {
        for text in ["2Ti", "2TiB", " 2 ti\r\n", "2048Gi", "2.0Ti"] {
            assert_eq!((gib(text), limit_gib(text)), (Ok(2048), Ok(2048)), "{text:?}");
        }
        assert_eq!((gib("100G"), limit_gib("100G")), (Ok(94), Ok(93)));
        for text in ["", "2048", "Ti", "-1Ti", "2,5Ti", "2 tons", "0Gi", "500m", "true"] {
            assert!(limit_gib(text).is_err(), "{text:?}");
        }
    }
}
