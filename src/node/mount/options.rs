//! Parses mount options into the flag bits and the data string that `mount(2)` takes.

use nix::mount::MsFlags;

use super::Mount;
use crate::model::{Error, Result, listed, quoted};

const ATIME: MsFlags = MsFlags::MS_NOATIME.union(MsFlags::MS_RELATIME).union(MsFlags::MS_STRICTATIME);
const NOSYMFOLLOW: MsFlags = MsFlags::from_bits_retain(256);

/// The flags that apply to a single mount, and that the mount table lists only if the mount was given them.
const RESTRICTIONS: MsFlags = MsFlags::MS_RDONLY
    .union(MsFlags::MS_NOSUID)
    .union(MsFlags::MS_NODEV)
    .union(MsFlags::MS_NOEXEC)
    .union(MsFlags::MS_NOATIME)
    .union(MsFlags::MS_NODIRATIME)
    .union(NOSYMFOLLOW);

/// Each flag, with the option that sets it and the option that clears it.
const FLAGS: &[(MsFlags, &str, &str)] = &[
    (MsFlags::MS_RDONLY, "ro", "rw"),
    (MsFlags::MS_NOSUID, "nosuid", "suid"),
    (MsFlags::MS_NODEV, "nodev", "dev"),
    (MsFlags::MS_NOEXEC, "noexec", "exec"),
    (MsFlags::MS_NOATIME, "noatime", "atime"),
    (MsFlags::MS_NODIRATIME, "nodiratime", "diratime"),
    (MsFlags::MS_RELATIME, "relatime", "norelatime"),
    (MsFlags::MS_STRICTATIME, "strictatime", "nostrictatime"),
    (MsFlags::MS_LAZYTIME, "lazytime", "nolazytime"),
    (MsFlags::MS_SYNCHRONOUS, "sync", "async"),
    (MsFlags::MS_I_VERSION, "iversion", "noiversion"),
    (MsFlags::MS_SILENT, "silent", "loud"),
    (NOSYMFOLLOW, "nosymfollow", "symfollow"),
];

/// Options that only `mount(8)` and fstab understand. The kernel would reject them.
const FOR_USERSPACE: &[&str] =
    &["defaults", "auto", "noauto", "nofail", "_netdev", "nouser", "nousers", "noowner", "nogroup"];
const FOR_USERSPACE_WITH_TEXT: &[&str] = &["x-", "X-", "comment=", "user=", "helper=", "uhelper="];

/// In the plugin's container, `mount(8)` would apply these only to that container's view of the mount. They are
/// not applied at all, because shared propagation is what shows that a staged volume is still published.
const PROPAGATION: &[&str] = &["shared", "rshared", "slave", "rslave", "private", "rprivate"];

const SELINUX: &[&str] = &["context", "fscontext", "defcontext", "rootcontext"];

/// The options whose values can be compared with those in the mount table. The kernel rewrites other values:
/// `256k` may become `262144`.
const COMPARABLE: [&[&str]; 2] = [SELINUX, &["data", "errors"]];

/// The kernel cuts the filesystem's options off at 4,095 bytes without a word. This leaves room for ours.
const LONGEST_DATA: usize = 4000;

/// Splits at the commas outside double quotes: an SELinux context may hold commas of its own.
pub fn split(list: &str) -> impl Iterator<Item = &str> {
    let mut in_quotes = false;
    let is_separator = move |character| {
        in_quotes ^= character == '"';
        character == ',' && !in_quotes
    };
    list.split(is_separator).map(str::trim).filter(|option| !option.is_empty())
}

/// Has no `Debug`, because CSI says that mount flags may hold secrets.
#[derive(Clone)]
pub struct Options {
    flags: MsFlags,
    for_filesystem: Vec<String>,
}

impl Options {
    pub fn parse(lists: &[String]) -> Self {
        let mut options = Self { flags: MsFlags::empty(), for_filesystem: Vec::new() };
        lists.iter().flat_map(|list| split(list)).for_each(|word| options.add(word));
        options
    }

    /// Parses the options of a request, and refuses them unless all of them would take effect as written.
    pub fn requested(lists: &[String]) -> Result<Self> {
        // An unclosed quote would swallow the options after it, such as `ro`.
        if lists.iter().any(|list| list.matches('"').count() % 2 == 1 || list.contains('\0')) {
            return Err(Error::invalid("a mount option has an unclosed quote or a NUL; correct the options"));
        }
        let options = Self::parse(lists);
        match options.data().len() {
            ..=LONGEST_DATA => Ok(options),
            length => Err(Error::invalid(format!(
                "the mount options for the filesystem have {length} bytes; shorten them to {LONGEST_DATA}"
            ))),
        }
    }

    pub fn add(&mut self, word: &str) {
        if let Some(&(flag, set, _)) = FLAGS.iter().find(|(_, set, clear)| word == *set || word == *clear) {
            if word == set && ATIME.contains(flag) {
                self.flags.remove(ATIME);
            }
            self.flags.set(flag, word == set);
        } else if matches!(word, "user" | "users") {
            self.flags |= MsFlags::MS_NOEXEC | MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
        } else if matches!(word, "owner" | "group") {
            self.flags |= MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
        } else if !FOR_USERSPACE.contains(&word)
            && !PROPAGATION.contains(&word)
            && !FOR_USERSPACE_WITH_TEXT.iter().any(|start| word.starts_with(start))
        {
            self.for_filesystem.push(word.to_owned());
        }
    }

    pub fn is_read_only(&self) -> bool {
        self.flags.contains(MsFlags::MS_RDONLY)
    }

    pub(super) fn flags(&self) -> MsFlags {
        self.flags
    }

    pub(super) fn data(&self) -> String {
        self.for_filesystem.join(",")
    }

    /// Returns the names of the filesystem's options. The values are left out, because they may be secret.
    pub fn names(&self) -> String {
        quoted(&listed(self.for_filesystem.iter().map(|option| option.split('=').next().unwrap_or_default())))
    }

    /// Returns the flags for a bind mount of `source`: all of its restrictions, and those in these options.
    pub(super) fn bind_flags(&self, source: Option<&Mount>) -> MsFlags {
        (self.flags & RESTRICTIONS) | source.map_or(MsFlags::empty(), restrictions)
    }

    /// Returns the name of an option in which `mount` differs from these options, if there is one.
    pub fn differs_from(&self, mount: &Mount) -> Option<&str> {
        first_name((self.flags & RESTRICTIONS) ^ restrictions(mount))
            .or_else(|| self.contradicted_by(mount).next())
    }

    /// Like [`Self::differs_from`], for the options without which a workload could not use the mount as it asks.
    pub fn conflict_with(&self, mount: &Mount) -> Option<&str> {
        first_name((self.flags ^ restrictions(mount)) & MsFlags::MS_RDONLY)
            .or_else(|| self.contradicted_by(mount).find(|name| SELINUX.contains(name)))
    }

    /// Like [`Self::differs_from`], where `mount` is a bind mount of `source`. Access times do not count.
    pub fn differs_from_bind(&self, mount: &Mount, source: &Mount) -> Option<&str> {
        first_name((self.bind_flags(Some(source)) ^ restrictions(mount)) - ATIME - MsFlags::MS_NODIRATIME)
    }

    /// The mount table omits defaults, so a missing option is no difference. Only a contradicting one is.
    fn contradicted_by<'a>(&'a self, mount: &Mount) -> impl Iterator<Item = &'a str> {
        let asked = self.for_filesystem.iter();
        let contradicted =
            asked.filter(|asked| mount.fs_options.iter().any(|shown| contradicts(asked, shown)));
        contradicted.filter_map(|asked| asked.split('=').next())
    }
}

fn contradicts(asked: &str, shown: &str) -> bool {
    match (asked.split_once('='), shown.split_once('=')) {
        (Some((name, a)), Some((other, b))) => {
            name == other && COMPARABLE.concat().contains(&name) && normalize(a) != normalize(b)
        }
        _ => asked.strip_prefix("no") == Some(shown) || shown.strip_prefix("no") == Some(asked),
    }
}

/// Splits a value into its SELinux categories and the rest, so that two values can be compared. The kernel
/// sorts the categories and joins them into ranges: it shows `c9,c3,c4,c5` as `c3.c5,c9`.
fn normalize(value: &str) -> (&str, Vec<(u16, u16)>) {
    let value = value.trim_matches('"');
    let number = |category: &str| category.strip_prefix('c')?.parse::<u16>().ok();
    let run = |text: &str| {
        let (first, last) = text.split_once('.').unwrap_or((text, text));
        Some((number(first)?, number(last)?))
    };
    let parsed = value.rsplit_once(':').and_then(|(rest, categories)| {
        let runs: Vec<_> = categories.split(',').map(run).collect::<Option<_>>()?;
        Some((rest, joined(runs)))
    });
    parsed.unwrap_or((value, Vec::new()))
}

/// Sorts ranges, and joins those that overlap or touch.
fn joined(mut runs: Vec<(u16, u16)>) -> Vec<(u16, u16)> {
    runs.sort_unstable();
    runs.dedup_by(|next, kept| {
        let touches = next.0 <= kept.1.saturating_add(1);
        if touches {
            kept.1 = kept.1.max(next.1);
        }
        touches
    });
    runs
}

pub(super) fn restrictions(mount: &Mount) -> MsFlags {
    Options::parse(&mount.options).flags & RESTRICTIONS
}

fn first_name(flags: MsFlags) -> Option<&'static str> {
    FLAGS.iter().find(|(flag, ..)| flags.contains(*flag)).map(|(_, name, _)| *name)
}

#[cfg(test)]
mod fuzz;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::node::seeded;

    #[test]
    fn an_selinux_context_reaches_the_kernel_whole() {
        let context = r#"context="system_u:object_r:container_file_t:s0:c12,ro,c34""#;
        let options = Options::parse(&[format!("noatime, {context}"), "discard".into(), "_netdev".into()]);
        assert_eq!(options.flags(), MsFlags::MS_NOATIME);
        assert_eq!(options.data(), format!("{context},discard"));
        assert_eq!(options.names(), r#""context, discard""#);
    }

    #[test]
    fn an_selinux_context_is_the_same_however_its_categories_are_spelled() {
        let context = |level| format!(r#"context="system_u:object_r:container_file_t:{level}""#);
        assert!(!contradicts(&context("s0:c26,c5"), &context("s0:c5,c26")));
        assert!(!contradicts(&context("s0:c9,c3,c4,c5"), &context("s0:c3.c5,c9")));
        for other in ["s0:c5,c27", "s0:c5.c26", "s1:c5,c26", "s0"] {
            assert!(contradicts(&context("s0:c26,c5"), &context(other)), "{other}");
        }
    }

    #[test]
    fn the_last_word_on_a_flag_wins() {
        let options = Options::parse(&["ro,noexec,noatime".into(), "rw,relatime".into()]);
        assert_eq!(options.flags(), MsFlags::MS_NOEXEC | MsFlags::MS_RELATIME);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_text_becomes_a_bind_a_move_or_a_remount(list in "(bind|remount|move|shared|ro|[,\"= é]){0,12}") {
            let known = FLAGS.iter().fold(MsFlags::empty(), |all, (flag, ..)| all | *flag);
            prop_assert!(known.contains(Options::parse(&[list]).flags()));
        }
    }
}
