//! An instance's metadata service, IMDSv2 only.

use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, put};
use http::{HeaderMap, StatusCode, Uri};
use serde_json::json;

use super::{ACCESS_KEY, SECRET_KEY};
use crate::sandbox::resources::{Instance, Millis};
use crate::sandbox::world::{HOUR, World};
use crate::sandbox::{ACCOUNT, Region};

const TTL_HEADER: &str = "x-aws-ec2-metadata-token-ttl-seconds";
const TOKEN_HEADER: &str = "x-aws-ec2-metadata-token";
const ROLE: &str = "sandbox-node";

/// The region, and the id of the instance.
type Machine = State<(Region, String)>;

pub fn router(region: Region, instance_id: String) -> Router {
    Router::new().route("/latest/api/token", put(token)).fallback(get(read)).with_state((region, instance_id))
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// A token is the instance's id and the time at which it expires.
async fn token(State((region, id)): Machine, headers: HeaderMap) -> Response {
    match header(&headers, TTL_HEADER).and_then(|ttl| ttl.parse::<u64>().ok()) {
        Some(ttl @ 1..=21_600) => {
            ([(TTL_HEADER, ttl.to_string())], format!("{id}.{}", region.now() + ttl * 1000)).into_response()
        }
        _ => StatusCode::BAD_REQUEST.into_response(),
    }
}

async fn read(State((region, id)): Machine, headers: HeaderMap, uri: Uri) -> Result<String, StatusCode> {
    let token = header(&headers, TOKEN_HEADER).and_then(|token| token.strip_prefix(&id)?.strip_prefix('.'));
    if token.and_then(|expiry| expiry.parse::<Millis>().ok()).is_none_or(|expiry| expiry <= region.now()) {
        return Err(StatusCode::UNAUTHORIZED);
    }
    let path = uri.path().trim_end_matches('/');
    region.with(|world| document(world, world.state.instances.get(&id)?, path)).ok_or(StatusCode::NOT_FOUND)
}

fn document(world: &World, instance: &Instance, path: &str) -> Option<String> {
    if path == "/latest/dynamic/instance-identity/document" {
        let identity = json!({
            "accountId": ACCOUNT,
            "availabilityZone": instance.zone,
            "instanceId": instance.id,
            "instanceType": instance.instance_type,
            "region": world.name,
        });
        return Some(identity.to_string());
    }
    let path = path.strip_prefix("/latest/meta-data/")?;
    // Volumes after the root are numbered from 2.
    let mut mappings = (2..).map(|number| format!("ebs{number}")).zip(&instance.devices_at_start);
    let lines = |lines: Vec<String>| lines.join("\n");
    Some(match path {
        "instance-id" => instance.id.clone(),
        "instance-type" => instance.instance_type.clone(),
        "placement/region" => world.name.into(),
        "placement/availability-zone" => instance.zone.clone(),
        "placement/availability-zone-id" => world.model.zone_id(&instance.zone)?.into(),
        "outpost-arn" => instance.outpost_arn.clone()?,
        "network/interfaces/macs" => lines(
            (0..instance.network_interfaces).map(|index| format!("02:00:00:00:00:{index:02x}/")).collect(),
        ),
        "block-device-mapping" => lines(
            ["ami".into()].into_iter().chain(mappings.map(|(name, _)| name)).chain(["root".into()]).collect(),
        ),
        "block-device-mapping/ami" => "xvda".into(),
        "block-device-mapping/root" => "/dev/xvda".into(),
        "iam/security-credentials" => ROLE.into(),
        _ if path.strip_prefix("iam/security-credentials/") == Some(ROLE) => credentials(world.now)?,
        _ => {
            let asked = path.strip_prefix("block-device-mapping/")?;
            mappings.find(|(name, _)| name == asked)?.1.trim_start_matches("/dev/").into()
        }
    })
}

fn credentials(now: Millis) -> Option<String> {
    let time = |at: Millis| jiff::Timestamp::from_second((at / 1000).cast_signed()).ok();
    let credentials = json!({
        "Code": "Success",
        "Type": "AWS-HMAC",
        "AccessKeyId": format!("{ACCESS_KEY}ROLE"),
        "SecretAccessKey": SECRET_KEY,
        "Token": "sandbox",
        "LastUpdated": time(now)?,
        "Expiration": time(now + 6 * HOUR)?,
    });
    Some(credentials.to_string())
}
