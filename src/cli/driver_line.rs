//! Rewrites a command line for one of the driver's modes, so that what aws-ebs-csi-driver takes is taken here too.

use std::{any::TypeId, ffi::OsString};

use clap::{Arg, Command};

const MODES: [&str; 3] = ["all", "controller", "node"];

/// `args` begins with the program's name. The lines of other subcommands are left as they are.
pub(super) fn normalized(cli: &Command, args: Vec<OsString>) -> Vec<OsString> {
    let mut rest = args.into_iter().peekable();
    let mut line = Vec::from_iter(rest.next());
    while rest.next_if(|word| word.is_empty()).is_some() {}
    // A first argument without a leading dash is the mode; otherwise the mode is `all`.
    let mode = rest.next_if(|word| {
        let word = word.to_string_lossy();
        !word.starts_with('-') || ["-h", "--help", "-V"].contains(&&*word)
    });
    let mode = mode.unwrap_or_else(|| "all".into());
    let flags = cli.find_subcommand(&mode).filter(|it| MODES.contains(&it.get_name()));
    line.push(mode);
    let Some(flags) = flags else { return line.into_iter().chain(rest).collect() };

    let flag = |word: &str| {
        let name = word.strip_prefix("--")?;
        let is_named = |it: &&Arg| {
            it.get_long() == Some(name) || it.get_all_aliases().is_some_and(|all| all.contains(&name))
        };
        flags.get_arguments().find(is_named)
    };
    while let Some(mut word) = rest.next() {
        let text = word.to_string_lossy().into_owned();
        if text.is_empty() || text.strip_suffix('=').and_then(flag).is_some_and(empty_means_unset) {
            continue;
        }
        let value = match flag(&text) {
            Some(switch) if switch.is_require_equals_set() => {
                rest.next_if(|next| ["true", "false"].iter().any(|it| next.eq_ignore_ascii_case(it)))
            }
            Some(flag) => match rest.next_if(|next| next.is_empty()) {
                Some(_) if empty_means_unset(flag) => continue,
                empty => empty,
            },
            None => None,
        };
        if let Some(value) = value {
            word.push("=");
            word.push(value);
        }
        line.push(word);
    }
    line
}

/// For a flag such as a path or a zone, an empty value means that it is not set.
fn empty_means_unset(flag: &Arg) -> bool {
    flag.get_default_values().is_empty() && flag.get_value_parser().type_id() != TypeId::of::<String>()
}
