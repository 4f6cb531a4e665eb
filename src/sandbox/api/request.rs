//! Parses a query API call, whose body is a URL-encoded form.

use std::collections::BTreeMap;
use std::str::FromStr;

use super::ApiError;
use crate::sandbox::resources::Tags;

pub struct Request {
    pub params: BTreeMap<String, String>,
    /// The access key that signed it. The signature is not checked.
    pub caller: String,
    /// The region that it is signed for.
    pub region: String,
}

impl Request {
    pub fn parse(body: &[u8], authorization: Option<&str>) -> Self {
        // The credential is KEY/DATE/REGION/SERVICE/aws4_request.
        let part = |index| authorization?.split_once("Credential=")?.1.split('/').nth(index);
        Self {
            params: form_urlencoded::parse(body).into_owned().collect(),
            caller: part(0).unwrap_or_default().into(),
            region: part(2).unwrap_or_default().into(),
        }
    }

    pub fn action(&self) -> &str {
        self.get("Action").unwrap_or_default()
    }

    pub fn is_read(&self) -> bool {
        self.action().starts_with("Describe")
    }

    /// Whether it is a read that filters by tag.
    pub fn is_search(&self) -> bool {
        self.structures("Filter", "Name").iter().any(|(_, name)| name.starts_with("tag"))
    }

    /// The ids of the resources that a write needs, all of which must exist.
    pub fn resource_ids(&self) -> Vec<&str> {
        let single =
            ["VolumeId", "SourceVolumeId", "SnapshotId", "InstanceId", "InstanceSpecification.InstanceId"];
        single.iter().filter_map(|name| self.get(name)).chain(self.list("ResourceId")).collect()
    }

    pub fn values(&self) -> Vec<&str> {
        self.params.values().map(String::as_str).collect()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.params.get(name).map(String::as_str)
    }

    pub fn required(&self, name: &str) -> Result<&str, ApiError> {
        self.get(name).filter(|value| !value.is_empty()).ok_or_else(|| ApiError::missing(name))
    }

    pub fn parsed<T: FromStr>(&self, name: &str) -> Result<Option<T>, ApiError> {
        let invalid = |value| ApiError::invalid(format!("Value ({value}) for parameter {name} is invalid."));
        self.get(name).map(|value| value.parse().map_err(|_| invalid(value))).transpose()
    }

    pub fn number(&self, name: &str) -> Result<Option<u32>, ApiError> {
        self.parsed(name)
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>, ApiError> {
        self.parsed(name)
    }

    /// The values of `name.1`, `name.2` and so on.
    pub fn list(&self, name: &str) -> Vec<&str> {
        (1..).map_while(|index| self.get(&format!("{name}.{index}"))).collect()
    }

    /// For each structure in the list `name`, returns the prefix of its parameters and the value of `member`,
    /// which every structure must have.
    pub fn structures(&self, name: &str, member: &str) -> Vec<(String, &str)> {
        let structure = |index| {
            let prefix = format!("{name}.{index}");
            let value = self.get(&format!("{prefix}.{member}"))?;
            Some((prefix, value))
        };
        (1..).map_while(structure).collect()
    }

    /// The keys of a list of tags, with the values of those that have one.
    pub fn tag_list(&self, name: &str) -> Vec<(&str, Option<&str>)> {
        let tags = self.structures(name, "Key").into_iter();
        tags.map(|(prefix, key)| (key, self.get(&format!("{prefix}.Value")))).collect()
    }

    /// The tags for the resource that the call creates.
    pub fn creation_tags(&self, resource_type: &str) -> Result<Tags, ApiError> {
        let mut tags = Tags::new();
        for (prefix, named) in self.structures("TagSpecification", "ResourceType") {
            if named != resource_type {
                return Err(ApiError::invalid(format!(
                    "'{named}' is not a valid taggable resource type here."
                )));
            }
            for (key, value) in self.tag_list(&format!("{prefix}.Tag")) {
                if tags.insert(key.into(), value.unwrap_or_default().into()).is_some() {
                    return Err(ApiError::invalid(format!("Duplicate tag key '{key}' specified.")));
                }
            }
        }
        super::tags::check(&tags)?;
        Ok(tags)
    }
}
