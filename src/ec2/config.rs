//! The region, credentials and endpoints, from the SDK's standard chain.

use aws_config::{AppName, BehaviorVersion, Region, SdkConfig};

use crate::model::{Error, Result, Zone};

/// `own_zone` is awaited only if the chain finds no region.
pub async fn load_config(
    user_agent: &str,
    own_zone: impl Future<Output = Option<Zone>>,
) -> Result<SdkConfig> {
    let region =
        match aws_config::default_provider::region::DefaultRegionChain::builder().build().region().await {
            Some(region) => region,
            None => own_zone.await.map(|zone| Region::new(region_of(&zone).to_owned())).ok_or_else(|| {
                Error::invalid("no AWS region is configured, and instance metadata gave none; set AWS_REGION")
            })?,
        };
    let name = format!("zonal-csi-{}-{user_agent}", env!("CARGO_PKG_VERSION"));
    let name = name.trim_end_matches('-').replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
    let name = AppName::new(name).map_err(|error| Error::invalid(format!("bad user agent: {error}")))?;
    Ok(aws_config::defaults(BehaviorVersion::latest()).region(region).app_name(name).load().await)
}

/// A region's name ends with its number: `us-west-2` for `us-west-2a` and for `us-west-2-lax-1a`.
fn region_of(zone: &Zone) -> &str {
    let name = zone.as_str();
    let number = name.find(|c: char| c.is_ascii_digit()).unwrap_or(name.len());
    let (_, rest) = name.split_at(number);
    name.split_at(number + rest.chars().take_while(char::is_ascii_digit).count()).0
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_zone_names_its_region() {
        for (zone, region) in [("us-gov-west-1a", "us-gov-west-1"), ("us-west-2-lax-1a", "us-west-2")] {
            assert_eq!(super::region_of(&zone.parse().unwrap()), region);
        }
    }
}
