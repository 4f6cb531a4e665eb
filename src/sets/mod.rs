//! Takes, lists and deletes sets of snapshots, for the steward and for the operator's commands.

mod batches;
mod by_hand;
mod leftovers;
mod take;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use batches::Batches;
pub(crate) use by_hand::await_set;
pub(crate) use leftovers::{Leftover, leftovers};
pub(crate) use take::Order;

use crate::{
    ec2::{Ec2, Resource},
    model::{
        Error, Result, SnapshotId,
        sets::{Set, claim_key},
        tags,
    },
};

/// As many values as a filter can have.
const MOST_VALUES: usize = 200;

/// Returns the sets that have any of these claims, from any cluster, with the newest first. Each claim is a namespace
/// and a name. A listing that fails on any page fails as a whole.
pub(crate) fn of_claims<'a, 'e, I>(
    ec2: &'e Ec2,
    claims: I,
) -> impl Future<Output = Result<Vec<Set>>> + use<'e, I>
where
    I: IntoIterator<Item = (&'a str, &'a str)>,
{
    let keys: BTreeSet<_> = claims.into_iter().map(|(namespace, name)| claim_key(namespace, name)).collect();
    async move { listed(ec2, "tag-key", &Vec::from_iter(keys)).await }
}

/// The same for a namespace, or for the whole region.
pub(crate) async fn of_namespace(ec2: &Ec2, namespace: Option<&str>) -> Result<Vec<Set>> {
    match namespace {
        Some(name) => listed(ec2, &format!("tag:{}", tags::SET_NAMESPACE), &[name.to_owned()]).await,
        None => listed(ec2, "tag-key", &[tags::SET.to_owned()]).await,
    }
}

pub(crate) async fn with_id(ec2: &Ec2, id: &str) -> Result<Option<Set>> {
    let found = listed(ec2, &format!("tag:{}", tags::SET), &[id.to_owned()]).await?;
    Ok(found.into_iter().find(|set| set.id == id))
}

async fn listed(ec2: &Ec2, filter: &str, values: &[String]) -> Result<Vec<Set>> {
    let mut sets = BTreeMap::new();
    for some in values.chunks(MOST_VALUES) {
        ec2.each_snapshot_with(filter, some, |snapshot| Set::collect(&mut sets, snapshot)).await?;
    }
    Ok(Set::sorted(sets))
}

pub(crate) async fn delete(ec2: &Ec2, set: &Set) -> Result<()> {
    for piece in &set.pieces {
        delete_snapshot(ec2, &piece.id).await?;
    }
    Ok(())
}

pub(crate) async fn delete_snapshot(ec2: &Ec2, id: &SnapshotId) -> Result<()> {
    match ec2.delete_snapshot(id).await {
        Err(failure) if !failure.says_missing(Resource::Snapshot) => {
            Err(Error::from(failure).context(format!("cannot delete {id}")))
        }
        _ => Ok(()),
    }
}
