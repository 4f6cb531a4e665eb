//! A region with the SDK in front of it.

use std::time::Duration;

use aws_sdk_ec2::Client;
use aws_sdk_ec2::config::{Builder, Credentials, retry::RetryConfig};
use aws_sdk_ec2::error::ProvideErrorMetadata;
use aws_sdk_ec2::operation::create_volume::builders::CreateVolumeFluentBuilder;
use aws_sdk_ec2::types::{Filter, ResourceType, Tag, TagSpecification, Volume, VolumeType};
use zonal_csi::sandbox::{Model, NewInstance, Region};

pub const A: &str = "us-east-1a";
pub const B: &str = "us-east-1b";
pub const WEST_A: &str = "us-west-2a";

pub struct Rig {
    pub region: Region,
    pub ec2: Client,
}

fn config(region: &str) -> Builder {
    Builder::new()
        .region(aws_sdk_ec2::config::Region::new(region.to_owned()))
        .credentials_provider(Credentials::new("AKIATEST", "secret", None, None, "test"))
        .retry_config(RetryConfig::disabled())
}

impl Rig {
    pub fn new(model: Model) -> Self {
        Self::in_process(Region::new(model, 1))
    }

    pub fn in_process(region: Region) -> Self {
        Self { ec2: client_in_process(&region, region.name()), region }
    }

    pub fn signing_for(&self, name: &str) -> Client {
        client_in_process(&self.region, name)
    }

    pub fn instance(&self, zone: &str) -> String {
        self.region.add_instance(NewInstance::in_zone(zone))
    }

    /// A request for 1 GiB of gp3 in zone a.
    pub fn create(&self) -> CreateVolumeFluentBuilder {
        self.ec2.create_volume().availability_zone(A).size(1).volume_type(VolumeType::Gp3)
    }

    pub async fn volume(&self) -> String {
        id(self.create()).await
    }

    pub async fn describe(&self, id: &str) -> Volume {
        self.ec2.describe_volumes().volume_ids(id).send().await.unwrap().volumes()[0].clone()
    }

    /// The volume's state and its attachments', as in `in-use attached`.
    pub async fn states(&self, id: &str) -> String {
        let volume = self.describe(id).await;
        let attachments = volume.attachments().iter().map(|attachment| attachment.state().unwrap().as_str());
        [volume.state().unwrap().as_str()].into_iter().chain(attachments).collect::<Vec<_>>().join(" ")
    }

    pub async fn attach(&self, volume: &str, instance: &str, device: &str) -> String {
        code(self.ec2.attach_volume().volume_id(volume).instance_id(instance).device(device).send().await)
    }

    pub async fn detach(&self, volume: &str, instance: &str) -> String {
        code(self.ec2.detach_volume().volume_id(volume).instance_id(instance).send().await)
    }

    pub async fn lock(&self, snapshot: &str) -> String {
        let lock = self.ec2.lock_snapshot().snapshot_id(snapshot).lock_mode("governance".into());
        code(lock.lock_duration(1).send().await)
    }

    pub async fn force_detach(&self, volume: &str) -> String {
        code(self.ec2.detach_volume().volume_id(volume).force(true).send().await)
    }
}

fn client_in_process(region: &Region, name: &str) -> Client {
    Client::from_conf(
        config(name).endpoint_url("http://127.0.0.1:1").http_client(region.http_client()).build(),
    )
}

pub fn client_over_http(url: &str) -> Client {
    client_in("us-east-1", url)
}

pub fn client_in(region: &str, url: &str) -> Client {
    Client::from_conf(config(region).endpoint_url(url).build())
}

pub async fn id(request: CreateVolumeFluentBuilder) -> String {
    request.send().await.unwrap().volume_id.unwrap()
}

/// `ok`, EC2's error code, or `no reply`.
pub fn code<T>(result: Result<T, impl ProvideErrorMetadata>) -> String {
    result.map_or_else(|error| error.code().unwrap_or("no reply").into(), |_| "ok".into())
}

pub fn tag(key: &str, value: &str) -> Tag {
    Tag::builder().key(key).value(value).build()
}

pub fn tags(resource: ResourceType, pairs: &[(&str, &str)]) -> TagSpecification {
    let tags = pairs.iter().map(|(key, value)| tag(key, value)).collect();
    TagSpecification::builder().resource_type(resource).set_tags(Some(tags)).build()
}

pub fn filter(name: &str, value: &str) -> Filter {
    Filter::builder().name(name).values(value).build()
}

pub async fn wait(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

/// Waits, on the real clock, for something that must come true.
pub async fn eventually(what: &str, condition: impl Fn() -> bool) {
    for _ in 0..3000 {
        if condition() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    panic!("never came true: {what}");
}
