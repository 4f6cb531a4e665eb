//! The templates from which the steward creates Nomad volumes. An operator keeps each in a variable.

use super::{http::Nomad, variables::is_allowed_in_path};
use crate::model::{Error, FsType, GIB, Map, Result, parameters::VolumeParameters, quoted, size};

const PREFIX: &str = "zonal-csi/templates/";
const OWN_ITEMS: &str = "capacity_min, max_volumes, dry_run, plugin_id, fs_type and mount_flags";
const DEFAULT_PLUGIN_ID: &str = "zonal-csi";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Template {
    pub name: String,
    pub max_volumes: usize,
    pub is_dry_run: bool,
    pub plugin_id: String,
    pub(super) bytes: u64,
    pub(super) fs_type: Option<String>,
    pub(super) mount_flags: Vec<String>,
    pub(super) parameters: Map,
}

impl Nomad {
    pub(crate) async fn template(&self, name: &str) -> Result<Template> {
        if !name.chars().all(is_allowed_in_path) {
            return Err(Error::invalid(format!(
                "{} is not a template's name; give only what follows {PREFIX}",
                quoted(name)
            )));
        }
        let path = format!("{PREFIX}{name}");
        let variable = self.variable(&path).await?;
        let variable = variable
            .ok_or_else(|| Error::not_found(format!("the steward's namespace has no variable {path}")))?;
        Template::new(name, variable.items)
            .map_err(|error| error.context(format!("correct the variable {path}")))
    }
}

impl Template {
    fn new(name: &str, mut items: Map) -> Result<Self> {
        let mut take =
            |key: &str| items.remove(key).map(|it| it.trim().to_owned()).filter(|it| !it.is_empty());
        let bytes = take("capacity_min")
            .and_then(|text| size::bytes(&text).ok())
            .ok_or_else(|| Error::invalid("it needs a capacity_min, such as 100GiB"))?;
        let max_volumes = take("max_volumes").and_then(|text| text.parse().ok());
        let max_volumes = max_volumes.ok_or_else(|| Error::invalid("it needs a max_volumes, such as 10"))?;
        let is_dry_run = take("dry_run").map_or(Ok(false), |text| text.to_ascii_lowercase().parse());
        let flags = take("mount_flags").unwrap_or_default();
        let template = Self {
            name: name.to_owned(),
            max_volumes,
            is_dry_run: is_dry_run.map_err(|_| Error::invalid("dry_run must be true or false"))?,
            plugin_id: take("plugin_id").unwrap_or_else(|| DEFAULT_PLUGIN_ID.to_owned()),
            bytes,
            fs_type: take("fs_type"),
            mount_flags: flags
                .split(',')
                .map(str::trim)
                .filter(|it| !it.is_empty())
                .map(str::to_owned)
                .collect(),
            parameters: items,
        };
        template.fs_type.as_deref().map(str::parse::<FsType>).transpose()?;
        let size_gib =
            u32::try_from(bytes.div_ceil(GIB)).map_err(|_| Error::invalid("capacity_min is too large"))?;
        let parameters = VolumeParameters::new(&template.parameters, &Map::new())
            .map_err(|error| error.context(format_args!("each item but {OWN_ITEMS} is a parameter")))?;
        let kind = parameters.shape(size_gib)?.volume_type;
        if !kind.sizes_gib().contains(&size_gib) {
            let (least, most) = kind.sizes_gib().into_inner();
            return Err(Error::invalid(format!(
                "{kind} volumes have {least} to {most} GiB; change capacity_min"
            )));
        }
        // EC2 may know a type that is newer than the driver, but only a real run can find that out.
        if template.is_dry_run && !kind.is_known() {
            return Err(Error::invalid(format!(
                "a dry run cannot tell whether EC2 has the type {kind}; check it"
            )));
        }
        Ok(template)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Template> {
        let items = text.split(';').filter_map(|item| item.split_once('='));
        Template::new("db", items.map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
    }

    #[test]
    fn a_template_as_people_type_it_equals_the_clean_one() {
        let clean = parse("capacity_min=10GiB;max_volumes=5;dry_run=true;mount_flags=noatime,nodev").unwrap();
        assert_eq!((clean.bytes, clean.mount_flags.len()), (10 * GIB, 2));
        let typed =
            "capacity_min= 10 gib\r\n;max_volumes=5\n;dry_run=True;mount_flags=noatime, nodev,;fs_type=";
        assert_eq!(parse(typed).unwrap(), clean);
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, words) in [
            ("capacity=10GiB;max_volumes=5", "needs a capacity_min"),
            ("capacity_min=10;max_volumes=5", "needs a capacity_min"),
            ("capacity_min=10GiB", "needs a max_volumes"),
            ("capacity_min=10GiB;max_volumes=-1", "needs a max_volumes"),
            ("capacity_min=10GiB;max_volumes=5;dry_run=yes", "true or false"),
            ("capacity_min=10GiB;max_volumes=5;dryrun=true", "dryrun"),
            ("capacity_min=10GiB;max_volumes=5;fs_type=zfs", "zfs"),
            ("capacity_min=10GiB;max_volumes=5;type=io2", "need iops"),
            ("capacity_min=10GiB;max_volumes=5;type=st1", "125 to 16384 GiB"),
            ("capacity_min=10GiB;max_volumes=5;type=gp9;dry_run=true", "the type gp9"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.message.contains(words), "{text}: {error}");
        }
    }
}
