//! The Describe call behind each kind of thing that the watcher reads.

use std::time::Duration;

use aws_sdk_ec2::types::Filter;
use futures::future::BoxFuture;

use super::{
    Action, Failure, Resource, actions,
    client::Client,
    convert,
    timing::{CALL_TIMEOUT, SEARCH_TIMEOUT},
    watcher::{Described, Page},
};
use crate::model::{self, Health, Instance, Modification, Snapshot, Volume};

const PAGE_SIZE: i32 = 500;

type Paged<'a, T> = BoxFuture<'a, Result<Page<T>, Failure>>;

fn page<T: Described>(
    items: impl Iterator<Item = model::Result<T>>,
    next: Option<&str>,
) -> Result<Page<T>, Failure> {
    let items = items.collect::<Result<_, _>>().map_err(|error| Failure::malformed(T::ACTION.name, error))?;
    Ok((items, next.map(str::to_owned)))
}

/// Only a full listing is paged. EC2 may cut pages before it filters, so a paged search could have to walk
/// the whole account.
fn page_size(filters: &Option<Vec<Filter>>) -> Option<i32> {
    filters.is_none().then_some(PAGE_SIZE)
}

fn time_limit(filters: &Option<Vec<Filter>>) -> Duration {
    let is_by_tag = filters.iter().flatten().filter_map(Filter::name).any(|name| name.starts_with("tag"));
    if is_by_tag { SEARCH_TIMEOUT } else { CALL_TIMEOUT }
}

fn tag_or_id<'a>(filter: &str, tags: &'a model::Map, id: &'a str) -> Option<&'a str> {
    filter.strip_prefix("tag:").map_or(Some(id), |key| tags.get(key).map(String::as_str))
}

impl Described for Volume {
    const ACTION: Action = actions::DESCRIBE_VOLUMES;
    const ONE_VALUE_CAN_FAIL_ALL: bool = true;

    fn id(&self) -> &str {
        self.id.as_str()
    }

    fn value_of(&self, filter: &str) -> Option<&str> {
        tag_or_id(filter, &self.tags, self.id())
    }

    fn page(client: &Client, filter: Option<Filter>, token: Option<String>) -> Paged<'_, Self> {
        let call = client.sdk.describe_volumes().set_filters(filter.map(|filter| vec![filter]));
        Box::pin(async move {
            let (size, limit) = (page_size(call.get_filters()), time_limit(call.get_filters()));
            let call = call.set_max_results(size).set_next_token(token);
            let reply = client.send_within(limit, Self::ACTION.name, Box::pin(call.send())).await?;
            page(reply.volumes().iter().map(convert::volume), reply.next_token())
        })
    }
}

impl Described for Instance {
    const ACTION: Action = actions::DESCRIBE_INSTANCES;
    const ONE_VALUE_CAN_FAIL_ALL: bool = true;

    fn id(&self) -> &str {
        self.id.as_str()
    }

    /// Ids go in as plain ids, because every call without them fails while any zone is disrupted.
    fn page(client: &Client, filter: Option<Filter>, token: Option<String>) -> Paged<'_, Self> {
        let call = client.sdk.describe_instances().set_next_token(token);
        let call = match filter {
            Some(ids) if ids.name() == Some("instance-id") => call.set_instance_ids(ids.values),
            Some(filter) => call.filters(filter),
            None => call.max_results(PAGE_SIZE),
        };
        let is_for_one = call.get_instance_ids().as_ref().is_some_and(|ids| ids.len() == 1);
        Box::pin(async move {
            let reply = match client.send(Self::ACTION.name, Box::pin(call.send())).await {
                Err(failure) if is_for_one && failure.says_missing(Resource::Instance) => {
                    return Ok((Vec::new(), None));
                }
                reply => reply?,
            };
            let instances = reply.reservations().iter().flat_map(|reservation| reservation.instances());
            page(instances.map(convert::instance), reply.next_token())
        })
    }
}

impl Described for Snapshot {
    const ACTION: Action = actions::DESCRIBE_SNAPSHOTS;

    fn id(&self) -> &str {
        self.id.as_str()
    }

    fn value_of(&self, filter: &str) -> Option<&str> {
        tag_or_id(filter, &self.tags, self.id())
    }

    fn page(client: &Client, filter: Option<Filter>, token: Option<String>) -> Paged<'_, Self> {
        // A snapshot named by id may be shared or public. Any other search is for the account's own.
        let is_by_id = filter.as_ref().and_then(Filter::name) == Some("snapshot-id");
        let call = client
            .sdk
            .describe_snapshots()
            .set_owner_ids((!is_by_id).then(|| vec!["self".to_owned()]))
            .set_filters(filter.map(|filter| vec![filter]));
        Box::pin(async move {
            let (size, limit) = (page_size(call.get_filters()), time_limit(call.get_filters()));
            let call = call.set_max_results(size).set_next_token(token);
            let reply = client.send_within(limit, Self::ACTION.name, Box::pin(call.send())).await?;
            page(reply.snapshots().iter().map(convert::snapshot), reply.next_token())
        })
    }
}

impl Described for Modification {
    const ACTION: Action = actions::DESCRIBE_MODIFICATIONS;
    const ONE_VALUE_CAN_FAIL_ALL: bool = true;

    fn id(&self) -> &str {
        self.volume.as_str()
    }

    fn page(client: &Client, filter: Option<Filter>, token: Option<String>) -> Paged<'_, Self> {
        let call = client.sdk.describe_volumes_modifications().set_filters(filter.map(|filter| vec![filter]));
        Box::pin(async move {
            let size = page_size(call.get_filters());
            let call = call.set_max_results(size).set_next_token(token);
            let reply = client.send(Self::ACTION.name, Box::pin(call.send())).await?;
            let mut page =
                page(reply.volumes_modifications().iter().map(convert::modification), reply.next_token())?;
            // Only the first of a volume's modifications is kept, so the newest goes first.
            page.0.reverse();
            page.0.sort_by_key(|modification| std::cmp::Reverse(modification.started));
            Ok(page)
        })
    }
}

impl Described for Health {
    const ACTION: Action = actions::DESCRIBE_VOLUME_STATUS;

    fn id(&self) -> &str {
        self.volume.as_str()
    }

    /// This call has no filter for ids, so the values of `volume-id` go in as plain ids.
    fn page(client: &Client, filter: Option<Filter>, token: Option<String>) -> Paged<'_, Self> {
        let call = match filter {
            Some(filter) if filter.name() == Some("volume-id") => {
                client.sdk.describe_volume_status().set_volume_ids(filter.values)
            }
            filter => client
                .sdk
                .describe_volume_status()
                .set_filters(filter.map(|it| vec![it]))
                .max_results(PAGE_SIZE),
        };
        Box::pin(async move {
            let reply = client.send(Self::ACTION.name, Box::pin(call.set_next_token(token).send())).await?;
            page(reply.volume_statuses().iter().map(convert::health), reply.next_token())
        })
    }
}
