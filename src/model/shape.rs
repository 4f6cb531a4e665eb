//! The rules that tie a volume's size, type and performance together.

use std::fmt;

use super::{Error, Iops, Map, Result, Shape, VolumeType, tags, typed};

/// What gp3 has unless it is given more.
const BASE_IOPS: u32 = 3000;
const BASE_THROUGHPUT: u32 = 125;
const MOST_THROUGHPUT: u32 = 2000;
const IOPS_PER_THROUGHPUT: u32 = 4;

impl Shape {
    /// Returns the IOPS to ask for when growing to `size_gib`, if they rise. A volume keeps the IOPS per GiB that its
    /// tags give, unless its class turned that off.
    pub(crate) fn iops_at(&self, size_gib: u32, volume_tags: &Map) -> Option<u32> {
        if volume_tags
            .get(tags::IOPS_FOLLOW_GROWTH)
            .is_some_and(|value| typed::boolean("", value) != Ok(true))
        {
            return None;
        }
        let ratio = Iops::PerGib(volume_tags.get(tags::IOPS_PER_GIB)?.trim().parse().ok()?);
        self.volume_type.fit_iops(ratio, size_gib, true).ok()?.filter(|iops| Some(*iops) > self.iops)
    }

    /// Returns what EC2 makes of a volume that is modified with these values. A new type does not keep the old one's
    /// performance.
    pub(crate) fn after(
        &self,
        size_gib: Option<u32>,
        kind: Option<&VolumeType>,
        iops: Option<u32>,
        throughput: Option<u32>,
    ) -> Self {
        let volume_type = kind.unwrap_or(&self.volume_type).clone();
        let kept = |old: Option<u32>, base| old.filter(|_| volume_type == self.volume_type).unwrap_or(base);
        Self {
            size_gib: size_gib.unwrap_or(self.size_gib),
            iops: volume_type.takes_iops().then(|| iops.unwrap_or(kept(self.iops, BASE_IOPS))),
            throughput: volume_type
                .takes_throughput()
                .then(|| throughput.unwrap_or(kept(self.throughput, BASE_THROUGHPUT))),
            volume_type,
        }
    }

    /// Only gp3's limits are known.
    pub(crate) fn check_throughput(&self) -> Result<()> {
        let (Some(iops), Some(throughput), "gp3") = (self.iops, self.throughput, self.volume_type.as_str())
        else {
            return Ok(());
        };
        let most = MOST_THROUGHPUT.min(iops / IOPS_PER_THROUGHPUT);
        if (BASE_THROUGHPUT..=most).contains(&throughput) {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "gp3 with {iops} IOPS can have {BASE_THROUGHPUT} to {most} MiB/s, and not {throughput}"
        )))
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} GiB {}", self.size_gib, self.volume_type)?;
        match (self.iops.filter(|_| self.volume_type.takes_iops()), self.throughput) {
            (Some(iops), Some(throughput)) => write!(f, " with {iops} IOPS and {throughput} MiB/s"),
            (Some(iops), None) => write!(f, " with {iops} IOPS"),
            (None, _) => Ok(()),
        }
    }
}
