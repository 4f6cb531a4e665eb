//! Sizes: CSI asks in bytes, EBS sells whole GiB.

use super::{Error, Result};

pub const GIB: u64 = 1 << 30;

/// The size of a volume whose request names none.
const DEFAULT_GIB: u32 = 100;

/// The sizes that a caller accepts, in bytes. Either end may be open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CapacityRange {
    pub required: Option<u64>,
    pub limit: Option<u64>,
}

impl CapacityRange {
    /// From CSI's fields, where 0 means "not given".
    pub fn new(required: i64, limit: i64) -> Result<Self> {
        let given = |bytes: i64| match u64::try_from(bytes) {
            Ok(bytes) => Ok((bytes > 0).then_some(bytes)),
            Err(_) => Err(Error::invalid(format!("a capacity cannot be negative, but got {bytes} bytes"))),
        };
        Ok(Self { required: given(required)?, limit: given(limit)? })
    }

    pub fn admits(&self, gib: u32) -> bool {
        let size = bytes(gib);
        self.required.is_none_or(|required| size >= required) && self.limit.is_none_or(|limit| size <= limit)
    }

    fn is_one_decimal_size(&self) -> bool {
        let is_decimal = |bytes: u64| bytes.is_multiple_of(1_000_000_000) && !bytes.is_multiple_of(GIB);
        self.required == self.limit && self.limit.is_some_and(is_decimal)
    }

    /// Returns the smallest size in this range that is from `least` to `most` GiB. If the range has no lower
    /// end, it returns the default size, or as near to it as the limit allows.
    pub fn choose_gib(&self, least: u32, most: u32) -> Result<u32> {
        let wanted = match self.required {
            Some(required) => required.div_ceil(GIB),
            None => self.limit.map_or(u64::MAX, |limit| limit / GIB).min(DEFAULT_GIB.into()),
        };
        match u32::try_from(wanted.max(least.into())) {
            Ok(gib) if gib <= most && self.admits(gib) => Ok(gib),
            _ if self.is_one_decimal_size() => Err(Error::out_of_range(format!(
                "EBS sells whole GiB, and none is {self}; write the size in GiB, as in 10GiB and not 10G"
            ))),
            _ => Err(Error::out_of_range(format!(
                "no whole number of GiB from {least} to {most} is {self}; ask for a size in that span"
            ))),
        }
    }
}

impl std::fmt::Display for CapacityRange {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.required, self.limit) {
            (Some(required), Some(limit)) => write!(f, "between {required} and {limit} bytes"),
            (Some(required), None) => write!(f, "at least {required} bytes"),
            (None, Some(limit)) => write!(f, "at most {limit} bytes"),
            (None, None) => f.write_str("any size"),
        }
    }
}

pub fn bytes(gib: u32) -> u64 {
    u64::from(gib) * GIB
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Kind;

    const G: i64 = GIB as i64;

    fn choose(required: i64, limit: i64) -> Result<u32, Kind> {
        CapacityRange::new(required, limit).and_then(|range| range.choose_gib(1, 65_536)).map_err(|e| e.kind)
    }

    #[test]
    fn sizes_round_up_within_the_range() {
        assert_eq!(choose(50_000_000_000, 1_000_000_000_000), Ok(47));
        assert_eq!(choose(1, 0), Ok(1));
        assert_eq!(choose(0, 0), Ok(100));
        assert_eq!(choose(0, 10 * G + 1), Ok(10));
        assert_eq!(choose(0, 500 * G), Ok(100));
    }

    #[test]
    fn a_range_without_a_whole_gib_is_out_of_range() {
        for (required, limit) in [(G + 1, 2 * G - 1), (0, G - 1), (3 * G, 2 * G), (i64::MAX, 0)] {
            assert_eq!(choose(required, limit), Err(Kind::OutOfRange), "{required}..{limit}");
        }
        assert_eq!(choose(-1, 0), Err(Kind::InvalidArgument));
    }
}
