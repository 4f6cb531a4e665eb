//! How many volumes the driver may attach to an instance.

/// See `scripts/instance-types`. It is searched as text, which costs no memory of its own.
const TABLE: &str = include_str!("instance_types.tsv");

/// An instance type's EBS attachments, the root volume's among them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slots {
    /// Each network interface after the first takes one of these.
    Shared(usize),
    Dedicated(usize),
    Xen,
}

/// What takes slots, other than this driver's volumes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Occupied {
    pub network_interfaces: usize,
    pub volumes: usize,
}

impl Slots {
    /// For a type that the table lacks. Only about one known type in fifty has fewer.
    pub const UNKNOWN: Self = Self::Shared(23);

    pub fn of(instance_type: &str) -> Option<Self> {
        let (family, size) = instance_type.split_once('.')?;
        let sizes = TABLE.lines().find_map(|line| line.strip_prefix(family)?.strip_prefix('\t'))?;
        let slots = sizes.split('\t').find_map(|entry| entry.strip_prefix(size)?.strip_prefix('='))?;
        match slots.split_at_checked(1)? {
            ("s", count) => count.parse().ok().map(Self::Shared),
            ("d", count) => count.parse().ok().map(Self::Dedicated),
            ("x", _) => Some(Self::Xen),
            _ => None,
        }
    }

    /// Never 0, which CSI reads as "no limit".
    pub fn left(self, occupied: Occupied) -> usize {
        let for_volumes = match self {
            Self::Shared(slots) => slots.saturating_sub(occupied.network_interfaces.saturating_sub(1)),
            Self::Dedicated(slots) => slots,
            // EC2 lists 39 or 40, and warns that a Xen instance with more may not boot.
            Self::Xen => 39,
        };
        for_volumes.saturating_sub(occupied.volumes).max(1)
    }
}

/// Whether a device name is one of `xvdaa` to `xvddx`, which CSI drivers use and launch templates do not.
///
/// After a reboot the metadata lists our own volumes too, and the orchestrator already counts those.
pub fn is_csi_device_name(name: &str) -> bool {
    matches!(name.as_bytes(), [b'x', b'v', b'd', b'a'..=b'd', b'a'..=b'z'])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(instance_type: &str, network_interfaces: usize, volumes: usize) -> usize {
        Slots::of(instance_type).unwrap().left(Occupied { network_interfaces, volumes })
    }

    #[test]
    fn gpu_and_accelerator_types_have_the_limits_that_operators_measured() {
        let measured = [("g4dn.xlarge", 24), ("g4ad.xlarge", 24), ("vt1.3xlarge", 24), ("vt1.6xlarge", 22)];
        for (instance_type, expected) in measured {
            assert_eq!(limit(instance_type, 1, 1), expected, "{instance_type}");
        }
    }

    #[test]
    fn only_shared_types_lose_slots_to_network_interfaces() {
        assert_eq!([1, 4].map(|interfaces| limit("m5.large", interfaces, 1)), [26, 23]);
        assert_eq!([1, 4].map(|interfaces| limit("m7i.large", interfaces, 1)), [31, 31]);
        assert_eq!([1, 4].map(|interfaces| limit("i7i.metal-24xl", interfaces, 1)), [38, 38]);
        assert_eq!([1, 4].map(|interfaces| limit("t2.large", interfaces, 1)), [38, 38]);
    }

    #[test]
    fn a_full_instance_has_a_limit_of_one_not_of_none() {
        assert_eq!(limit("d3.8xlarge", 8, 30), 1);
    }

    #[test]
    fn every_entry_of_the_table_is_found_and_few_are_below_the_guess_for_unknown_types() {
        let mut all = Vec::new();
        for line in TABLE.lines().filter(|line| !line.starts_with('#')) {
            let (family, sizes) = line.split_once('\t').unwrap();
            let sizes = sizes.split('\t').map(|entry| entry.split_once('=').unwrap().0);
            all.extend(sizes.map(|size| limit(&format!("{family}.{size}"), 1, 0)));
        }
        let guess = Slots::UNKNOWN.left(Occupied { network_interfaces: 1, volumes: 0 });
        let fewer = all.iter().filter(|slots| **slots < guess).count();
        assert!(all.len() > 1000 && fewer * 40 < all.len(), "{fewer} of {}", all.len());
    }
}
