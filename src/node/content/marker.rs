//! The proof that this driver began a mkfs on a volume and has not mounted it since.
//!
//! A sector naming the volume is written in several places before mkfs and cleared before the first
//! mount. A copy that mkfs left alone lies in space that the filesystem has never written, so clearing
//! it harms nothing. The places are fixed, so the marker survives an expansion.

use super::SECTOR;
use crate::{
    model::{Result, VolumeId},
    node::disk::Disk,
};

/// Odd numbers, to stay clear of superblocks, journals and the ends that mkfs wipes.
const PLACES_IN_MIB: [u64; 6] = [3, 47, 211, 839, 3_331, 13_331];

pub struct Marker<'a> {
    pub disk: &'a Disk,
    pub volume: &'a VolumeId,
}

impl Marker<'_> {
    pub fn write(&self) -> Result<()> {
        self.disk.write(self.places().map(|offset| (offset, self.sector(offset))))
    }

    pub fn is_present(&self) -> Result<bool> {
        Ok(!self.copies()?.is_empty())
    }

    pub fn clear(&self) -> Result<()> {
        match self.copies()? {
            copies if copies.is_empty() => Ok(()),
            copies => self.disk.write(copies.into_iter().map(|offset| (offset, vec![0; SECTOR]))),
        }
    }

    fn places(&self) -> impl Iterator<Item = u64> {
        let offsets = PLACES_IN_MIB.into_iter().map(|mib| (mib << 20) + (724 << 10));
        offsets.filter(|offset| offset + SECTOR as u64 <= self.disk.size())
    }

    fn copies(&self) -> Result<Vec<u64>> {
        let mut copies = Vec::new();
        for offset in self.places() {
            if self.disk.read(offset, SECTOR)? == self.sector(offset) {
                copies.push(offset);
            }
        }
        Ok(copies)
    }

    /// With the volume and the place in it, a copy of the sector proves nothing anywhere else.
    fn sector(&self, offset: u64) -> Vec<u8> {
        let mut sector = format!("zonal-csi began mkfs on {} (byte {offset})\n", self.volume).into_bytes();
        sector.resize(SECTOR, 0);
        sector
    }
}
