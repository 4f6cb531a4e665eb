//! The calls that fencing makes to the cluster, as a trait, so that a simulation can replace the API server.

use std::collections::BTreeMap;

use crate::{
    model::{Error, Result},
    orchestrator::kubernetes::{
        deleted_nodes::Attachment,
        events::Notice,
        fencing::{Fencing, Heartbeat, Node, Pod},
    },
};

/// Each method does what the [`Fencing`] method of the same name does. Unlike EC2's reads, these reads are
/// never stale.
pub trait Cluster: Clone + Send + Sync + 'static {
    fn heartbeats(&self) -> impl Future<Output = Result<BTreeMap<String, Heartbeat>>> + Send;
    fn fenced_nodes(&self) -> impl Future<Output = Result<Vec<String>>> + Send;
    fn node(&self, name: &str) -> impl Future<Output = Result<Option<Node>>> + Send;
    fn pods(&self, node: &str) -> impl Future<Output = Result<Vec<Pod>>> + Send;
    fn attachments(&self, node: &str) -> impl Future<Output = Result<usize>> + Send;
    fn set_fenced(&self, node: &Node, is_fenced: bool) -> impl Future<Output = Result<()>> + Send;
    fn force_delete(&self, pod: &Pod) -> impl Future<Output = Result<()>> + Send;
    fn report(&self, node: &Node, notice: Notice) -> impl Future<Output = ()> + Send;

    // The rest is for deleted Nodes. The defaults describe a cluster that has none.

    #[doc(hidden)]
    fn deleted_nodes(&self) -> impl Future<Output = Result<BTreeMap<String, Vec<Attachment>>>> + Send {
        async { Ok(BTreeMap::new()) }
    }

    #[doc(hidden)]
    fn create_placeholder(&self, _node: &str) -> impl Future<Output = Result<()>> + Send {
        async { Err(Error::precondition("this cluster has no placeholder Nodes")) }
    }

    #[doc(hidden)]
    fn remove_placeholder(&self, _node: &str) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    #[doc(hidden)]
    fn delete_attachment(&self, _attachment: &Attachment) -> impl Future<Output = Result<bool>> + Send {
        async { Ok(false) }
    }

    #[doc(hidden)]
    fn report_deleted(&self, _node: &str, _notice: Notice) -> impl Future<Output = ()> + Send {
        async {}
    }
}

impl Cluster for Fencing {
    async fn heartbeats(&self) -> Result<BTreeMap<String, Heartbeat>> {
        self.heartbeats().await
    }

    async fn fenced_nodes(&self) -> Result<Vec<String>> {
        self.fenced_nodes().await
    }

    async fn node(&self, name: &str) -> Result<Option<Node>> {
        self.node(name).await
    }

    async fn pods(&self, node: &str) -> Result<Vec<Pod>> {
        self.pods(node).await
    }

    async fn attachments(&self, node: &str) -> Result<usize> {
        self.attachments(node).await
    }

    async fn set_fenced(&self, node: &Node, is_fenced: bool) -> Result<()> {
        self.set_fenced(node, is_fenced).await
    }

    async fn force_delete(&self, pod: &Pod) -> Result<()> {
        self.force_delete(pod).await
    }

    async fn report(&self, node: &Node, notice: Notice) {
        self.report(node, notice).await;
    }

    async fn deleted_nodes(&self) -> Result<BTreeMap<String, Vec<Attachment>>> {
        self.deleted_nodes().await
    }

    async fn create_placeholder(&self, node: &str) -> Result<()> {
        self.create_placeholder(node).await
    }

    async fn remove_placeholder(&self, node: &str) -> Result<()> {
        self.remove_placeholder(node).await
    }

    async fn delete_attachment(&self, attachment: &Attachment) -> Result<bool> {
        self.delete_attachment(attachment).await
    }

    async fn report_deleted(&self, node: &str, notice: Notice) {
        self.report_deleted(node, notice).await;
    }
}
