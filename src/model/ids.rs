//! Identifiers. Each is checked once, so it is safe in a filter, a path or a log line.

use std::{fmt, str::FromStr};

use super::{Error, Result, quoted};

macro_rules! identifier {
    ($(#[$doc:meta])* $name:ident, $what:literal, $is_valid:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                if $is_valid(text) {
                    Ok(Self(text.to_owned()))
                } else {
                    Err(Error::invalid(format!("{} is not {}", quoted(text), $what)))
                }
            }
        }

        impl TryFrom<String> for $name {
            type Error = Error;

            fn try_from(text: String) -> Result<Self> {
                text.parse()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

identifier!(VolumeId, "an EBS volume id (vol-...)", |text| is_ec2_id("vol-", text));
identifier!(SnapshotId, "an EBS snapshot id (snap-...)", |text| is_ec2_id("snap-", text));
identifier!(InstanceId, "an EC2 instance id (i-...)", |text| is_ec2_id("i-", text));
identifier!(
    /// A zone's name in this account, such as `us-east-1a` or `us-west-2-lax-1a`.
    Zone,
    "the name of a zone, such as us-east-1a",
    is_zone_word
);
identifier!(
    /// A zone's id, such as `use1-az1`, which is the same in every account.
    ZoneId,
    "the id of a zone, such as use1-az1",
    is_zone_word
);

impl VolumeId {
    /// The serial number of the volume's NVMe device on a Nitro instance.
    pub fn nvme_serial(&self) -> String {
        self.0.replace('-', "")
    }
}

fn is_ec2_id(prefix: &str, text: &str) -> bool {
    text.strip_prefix(prefix).is_some_and(|rest| {
        (1..=32).contains(&rest.len()) && rest.bytes().all(|b| b.is_ascii_digit() || b.is_ascii_lowercase())
    })
}

fn is_zone_word(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_could_widen_a_filter_or_leave_a_directory_is_no_id() {
        for text in ["", "vol-", "vol-*", "vol-0a?", "vol-../x", "vol-0a\n", "snap-0a", " vol-0a"] {
            assert!(text.parse::<VolumeId>().is_err(), "{text:?}");
        }
        assert_eq!("vol-0abc".parse::<VolumeId>().unwrap().nvme_serial(), "vol0abc");
    }
}
