//! Parses the `NAMESPACE/NAME` by which commands name a PersistentVolumeClaim, a pod or a Nomad volume.

use std::str::FromStr;

use crate::orchestrator::usage::ClaimName;

#[derive(Clone, Debug)]
pub(super) struct Pvc {
    pub namespace: String,
    pub name: String,
}

impl FromStr for Pvc {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split_once('/').filter(|(namespace, name)| is_name(namespace) && is_name(name));
        parts
            .map(|(namespace, name)| Self { namespace: namespace.to_owned(), name: name.to_owned() })
            .ok_or("a claim is named with its namespace; write it like default/data-db-0")
    }
}

impl From<Pvc> for ClaimName {
    fn from(Pvc { namespace, name }: Pvc) -> Self {
        Self::Kubernetes { namespace, name }
    }
}

/// A Kubernetes object, whose namespace may be left out.
#[derive(Clone, Debug)]
pub(super) struct Namespaced {
    pub namespace: Option<String>,
    pub name: String,
}

impl FromStr for Namespaced {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let (namespace, name) =
            text.split_once('/').map_or((None, text), |(namespace, name)| (Some(namespace), name));
        (namespace.is_none_or(is_name) && is_name(name))
            .then(|| Self { namespace: namespace.map(str::to_owned), name: name.to_owned() })
            .ok_or("this is no name of a Kubernetes object; write it like default/db-0, or db-0")
    }
}

#[derive(Clone, Debug)]
pub(super) struct NomadVolume {
    pub namespace: Option<String>,
    pub id: String,
}

impl FromStr for NomadVolume {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let advice =
            "a Nomad volume is named by its id, with or without its namespace; write it like default/db";
        Ok(match text.trim().split_once('/') {
            Some((own, id)) => Self { namespace: Some(namespace(own).or(Err(advice))?), id: id.to_owned() },
            None => Self { namespace: None, id: text.trim().to_owned() },
        })
    }
}

/// Nomad allows capitals in a namespace, and Kubernetes does not.
pub(super) fn namespace(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    is_name(&text.to_ascii_lowercase())
        .then(|| text.to_owned())
        .ok_or("a namespace has letters, digits and dashes")
}

pub(super) fn allocation_id(text: &str) -> Result<String, &'static str> {
    let id = text.trim().to_ascii_lowercase();
    let is_id = id.len() >= 2 && id.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    is_id
        .then_some(id)
        .ok_or("an allocation is named by its id, or the start of it, as nomad job allocs prints it")
}

fn is_name(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.starts_with(is_plain) && text.chars().all(|c| is_plain(c) || c == '-' || c == '.')
}
