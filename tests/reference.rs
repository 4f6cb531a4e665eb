//! The reference pages say what the code does.

#![allow(clippy::unwrap_used)]

use std::{collections::BTreeSet, fs, path::Path};

use clap::CommandFactory;
use zonal_csi::{cli::Cli, model::parameters};

fn page(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

fn section<'a>(page: &'a str, heading: &str) -> &'a str {
    let (_, rest) = page.split_once(&format!("\n## {heading}\n")).unwrap();
    rest.split("\n## ").next().unwrap()
}

/// The first two cells of each table row that begins with code.
fn rows(section: &str) -> impl Iterator<Item = (String, String)> {
    section.lines().filter(|line| line.starts_with("| `")).map(|line| {
        let mut cells = line.split('|').skip(1).map(|cell| cell.trim().replace('`', ""));
        (cells.next().unwrap(), cells.next().unwrap())
    })
}

#[test]
fn each_class_lists_exactly_its_parameters() {
    let page = page("docs/parameters.md");
    for (class, keys) in parameters::KEYS {
        assert_eq!(rows(section(&page, class)).map(|(key, _)| key).collect::<Vec<_>>(), keys, "{class}");
    }
}

#[test]
fn each_mode_lists_exactly_its_flags_and_their_defaults() {
    let (page, cli) = (page("docs/flags.md"), Cli::command());
    let ignored = section(&page, "Accepted only for compatibility with aws-ebs-csi-driver");
    let modes: [(&str, &[&str]); 3] = [
        ("controller", &["Every mode", "Controller"]),
        ("node", &["Every mode", "Node"]),
        ("steward", &["Steward"]),
    ];
    for (mode, headings) in modes {
        let mut flags = BTreeSet::new();
        for flag in cli.find_subcommand(mode).unwrap().get_arguments() {
            let name = format!("--{}", flag.get_long().unwrap());
            if flag.is_hide_set() {
                assert!(ignored.contains(&format!("`{name}`")), "{name} is not documented");
            } else {
                let default = flag.get_default_values().first().map(|value| value.to_string_lossy());
                flags.insert((name, default.unwrap_or_default().into_owned()));
            }
        }
        let documented = headings.iter().flat_map(|heading| rows(section(&page, heading)));
        assert_eq!(documented.collect::<BTreeSet<_>>(), flags, "{mode}");
    }
}

#[test]
fn every_link_between_pages_leads_somewhere() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    for path in pages.chain(["README.md", "CONTRIBUTING.md", "SECURITY.md"].map(|name| root.join(name))) {
        let text = fs::read_to_string(&path).unwrap();
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("http")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.parent().unwrap().join(file) };
            assert!(target.exists(), "{} links to {link}", path.display());
            if !anchor.is_empty() {
                let has_heading = fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor_of(line) == anchor);
                assert!(has_heading, "{} links to {link}", path.display());
            }
        }
    }
}

fn anchor_of(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
}
