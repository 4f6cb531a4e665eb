//! Lets go of the pages of the executable that only start-up needed.
//!
//! Relocating the binary and parsing flags touch over 10 MiB of it, once. Unmapped, those pages are
//! ordinary cache, which the kernel can take back and which no longer counts as resident.

use std::{fs, ops::Range, time::Duration};

/// By now the driver is listening, and has asked who it is.
const START_UP: Duration = Duration::from_secs(1);

pub async fn shed_start_up_pages() {
    tokio::time::sleep(START_UP).await;
    let (Ok(executable), Ok(smaps)) = (std::env::current_exe(), fs::read_to_string("/proc/self/smaps"))
    else {
        return;
    };
    for range in unchanged_mappings(&smaps, &executable.to_string_lossy()) {
        // SAFETY: the range is mapped for the life of the process, cannot be written, and holds only the
        // file's own bytes. The next access maps those again.
        #[expect(unsafe_code)]
        unsafe {
            nix::libc::madvise(range.start as *mut _, range.len(), nix::libc::MADV_DONTNEED);
        }
    }
}

/// The read-only mappings of `path` in which no page differs from the file. The relocated data is
/// read-only too, but its pages are anonymous, or in swap.
fn unchanged_mappings(smaps: &str, path: &str) -> Vec<Range<usize>> {
    let (mut found, mut candidate) = (Vec::new(), None);
    for line in smaps.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["Anonymous:" | "Swap:", size, ..] if size != "0" => candidate = None,
            ["VmFlags:", ..] => found.extend(candidate.take()),
            [range, "r--p" | "r-xp", ..] if line.ends_with(&format!(" {path}")) => {
                candidate = addresses(range)
            }
            _ => {}
        }
    }
    found
}

fn addresses(range: &str) -> Option<Range<usize>> {
    let (start, end) = range.split_once('-')?;
    Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_pages_that_the_file_can_restore_are_chosen() {
        let mapping = |start: u32, access: &str, path: &str, anonymous: u32, swap: u32| {
            let head = format!("{start}000-{}000 {access} 00000000 fe:00 7   {path}", start + 1);
            format!("{head}\nAnonymous:  {anonymous} kB\nSwap:  {swap} kB\nVmFlags: rd\n")
        };
        let smaps = [
            mapping(1, "r-xp", "/bin/z", 0, 0),
            mapping(2, "r--p", "/bin/z", 4, 0),
            mapping(3, "r--p", "/bin/z", 0, 4),
            mapping(4, "rw-p", "/bin/z", 0, 0),
            mapping(5, "r-xp", "/usr/bin/z", 0, 0),
            mapping(6, "r--p", "/bin/z", 0, 0),
        ];
        assert_eq!(super::unchanged_mappings(&smaps.concat(), "/bin/z"), [0x1000..0x2000, 0x6000..0x7000]);
    }
}
