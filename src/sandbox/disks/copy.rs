//! Copies the files of disks, without their holes.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};

use super::hold::Hold;

/// How much is copied on each side of the known data, in each attempt at a copy of one moment.
const MARGINS: [u64; 5] = [1 << 18, 1 << 20, 1 << 23, 1 << 26, 1 << 28];

type Ranges = Vec<Range<u64>>;

pub fn copy_sparse(source: &Path, target: &Path) -> io::Result<()> {
    copy_ranges(source, &data_of(source, 0)?, target)
}

/// Copies each source to its target while the writes to all the sources wait. If that cannot be done, it
/// warns and copies them all the same.
pub fn copy_at_one_moment(pairs: &[(PathBuf, PathBuf)]) -> io::Result<()> {
    copy_held(pairs).or_else(|error| {
        tracing::warn!(%error, "a copy of a disk is not atomic if something is writing");
        pairs.iter().try_for_each(|(source, target)| copy_sparse(source, target))
    })
}

/// The holes of a held file cannot be listed, so they are listed before and after. The copy is whole if no
/// data has appeared in between, outside of what was copied.
fn copy_held(pairs: &[(PathBuf, PathBuf)]) -> io::Result<()> {
    let list =
        |margin| pairs.iter().map(|(source, _)| data_of(source, margin)).collect::<io::Result<Vec<_>>>();
    for margin in MARGINS {
        let copied = list(margin)?;
        let holds = pairs.iter().map(|(source, _)| Hold::new(source)).collect::<io::Result<Vec<_>>>()?;
        for ((source, target), ranges) in pairs.iter().zip(&copied) {
            copy_ranges(source, ranges, target)?;
        }
        drop(holds);
        if list(0)?.iter().zip(&copied).all(|(now, copied)| now.iter().all(|data| covers(copied, data))) {
            return Ok(());
        }
    }
    Err(io::Error::other("new parts of the disk are being written all the time"))
}

fn covers(ranges: &Ranges, data: &Range<u64>) -> bool {
    let first = ranges.get(ranges.partition_point(|range| range.end < data.end));
    first.is_some_and(|range| range.start <= data.start)
}

/// Returns, in order, the parts of a file that are within `margin` of something other than a hole.
fn data_of(path: &Path, margin: u64) -> io::Result<Ranges> {
    let (file, mut ranges, mut end) = (File::open(path)?, Ranges::new(), 0);
    loop {
        let start = match lseek(&file, end, Whence::SeekData) {
            Err(Errno::ENXIO) => return Ok(ranges),
            start => start?,
        };
        end = lseek(&file, start, Whence::SeekHole)?;
        let range = start.unsigned_abs().saturating_sub(margin)..end.unsigned_abs() + margin;
        match ranges.last_mut() {
            Some(last) if range.start <= last.end => last.end = range.end,
            _ => ranges.push(range),
        }
    }
}

fn copy_ranges(source: &Path, ranges: &Ranges, target: &Path) -> io::Result<()> {
    let (mut source, mut target) = (File::open(source)?, File::create(target)?);
    target.set_len(source.metadata()?.len())?;
    for &Range { start, end } in ranges {
        source.seek(SeekFrom::Start(start))?;
        target.seek(SeekFrom::Start(start))?;
        io::copy(&mut (&source).take(end - start), &mut target)?;
    }
    Ok(())
}
