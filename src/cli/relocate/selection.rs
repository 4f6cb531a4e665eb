//! Turns the names on the command line of `move` into volumes.

use anyhow::bail;
use clap::{ArgGroup, Args};

use crate::{
    cli::progress::tell,
    cli::{
        moving::MovingArgs,
        orchestrator::{Choice, or_ec2_alone},
        target::{Namespaced, NomadVolume, allocation_id, namespace},
    },
    model::{Error, Kind, VolumeId, listed, quoted, tags},
    orchestrator::{
        nomad::workloads::Allocations,
        usage::ClaimName,
        workloads::{Holding, Movable, Workloads},
    },
    replace::Mover,
};

#[derive(Args, Debug)]
#[command(group = ArgGroup::new("what").required(true).multiple(true))]
#[command(group = ArgGroup::new("on_kubernetes").multiple(true).conflicts_with_all(["nomad_volume", "alloc", "spec"]))]
pub(super) struct Targets {
    /// An EBS volume. A claim or a Nomad volume that names it is moved with it
    #[arg(group = "what", value_name = "VOLUME_ID")]
    volume: Vec<VolumeId>,

    /// All the volumes of a pod
    #[arg(long, groups = ["what", "on_kubernetes"], value_name = "NAMESPACE/NAME")]
    pod: Vec<Namespaced>,

    /// A PersistentVolumeClaim, which keeps its name
    #[arg(long, groups = ["what", "on_kubernetes"], value_name = "NAMESPACE/NAME")]
    pvc: Vec<Namespaced>,

    /// All the volumes of a Nomad allocation
    #[arg(long, group = "what", value_parser = allocation_id, value_name = "ID")]
    alloc: Vec<String>,

    /// A Nomad volume, which keeps its id
    #[arg(long, group = "what", value_name = "[NAMESPACE/]ID")]
    nomad_volume: Vec<NomadVolume>,

    /// The namespace of each name that has none
    #[arg(long, short, value_parser = namespace, value_name = "NAMESPACE")]
    namespace: Option<String>,
}

#[derive(Default)]
pub(super) struct Selection {
    pub cluster: Option<Box<dyn Workloads>>,
    pub volumes: Vec<Movable>,
    pub warnings: Vec<String>,
    /// The volumes that were named by their EC2 ids.
    ids: Vec<VolumeId>,
    /// Why the orchestrator that the environment is set up for cannot be asked.
    unreachable: Option<Error>,
    /// The namespace, if any, and the id in each `--spec`.
    specs: Vec<(Option<String>, String)>,
}

impl Targets {
    pub async fn select(&self, args: &MovingArgs) -> anyhow::Result<Selection> {
        let mut selection = Selection { ids: self.volume.clone(), ..Selection::default() };
        let names_kubernetes = !self.pod.is_empty() || !self.pvc.is_empty();
        let names_nomad = !self.alloc.is_empty() || !self.nomad_volume.is_empty() || !args.spec.is_empty();
        match args.cluster.choice() {
            _ if names_kubernetes => self.on_kubernetes(args, &mut selection).await?,
            _ if names_nomad => self.on_nomad(args.allocations()?, &mut selection).await?,
            Choice::Nomad => self.on_nomad(args.allocations()?, &mut selection).await?,
            Choice::Kubernetes => match args.pods().await {
                Ok(pods) => selection.cluster = Some(Box::new(pods)),
                Err(error) => selection.unreachable = Some(Error::unavailable(error.to_string())),
            },
            Choice::None => {}
        }
        Ok(selection)
    }

    async fn on_kubernetes(&self, args: &MovingArgs, selection: &mut Selection) -> anyhow::Result<()> {
        let pods = args.pods().await?;
        let own = self.namespace.as_deref().unwrap_or(pods.0.client.default_namespace());
        for Namespaced { namespace, name } in &self.pod {
            selection.add_all(pods.claims_of(namespace.as_deref().unwrap_or(own), name).await?);
        }
        for Namespaced { namespace, name } in self.pvc.iter().cloned() {
            let namespace = namespace.unwrap_or_else(|| own.to_owned());
            selection.add(pods.movable(&ClaimName::Kubernetes { namespace, name }).await?);
        }
        selection.cluster = Some(Box::new(pods));
        Ok(())
    }

    async fn on_nomad(&self, allocations: Allocations, selection: &mut Selection) -> anyhow::Result<()> {
        selection.specs =
            allocations.specs.iter().map(|spec| (spec.namespace.clone(), spec.id.clone())).collect();
        let find = async {
            for id in &self.alloc {
                selection.add_all(allocations.volumes_of(id).await?);
            }
            for NomadVolume { namespace, id } in &self.nomad_volume {
                let in_spec =
                    allocations.specs.iter().find(|spec| spec.id == *id).and_then(|it| it.namespace.as_ref());
                let namespace = namespace.as_ref().or(self.namespace.as_ref()).or(in_spec).cloned();
                let namespace = namespace.unwrap_or_else(|| allocations.nomad.namespace());
                selection.add(allocations.movable(&ClaimName::Nomad { namespace, id: id.clone() }).await?);
            }
            Ok::<_, Error>(())
        };
        if let Err(error) = find.await {
            match selection.unused_specs().filter(|_| error.message.contains("--spec")) {
                Some(unused) => bail!("{error} (the --spec that was given is for {unused})"),
                None => bail!(error),
            }
        }
        selection.cluster = Some(Box::new(allocations));
        Ok(())
    }
}

impl Selection {
    /// Adds the volumes that were named by id, and the rest of any unfinished move that a volume is part of.
    pub async fn complete(&mut self, mover: &Mover<'_>) -> anyhow::Result<()> {
        for id in std::mem::take(&mut self.ids) {
            self.add_by_id(mover, id).await?;
        }
        let (named, mut index) = (self.volumes.len(), 0);
        while let Some(volume) = self.volumes.get(index) {
            let (source, claims) = (mover.ec2.volume(volume.volume()).await?.value, volume.companions());
            for claim in claims {
                if let Some(cluster) = &self.cluster {
                    match cluster.movable(&claim).await {
                        // It has been deleted since.
                        Err(Error { kind: Kind::NotFound | Kind::FailedPrecondition, .. }) => {}
                        companion => self.add(companion?),
                    }
                }
            }
            if let Some(source) = source {
                for id in mover.companions(&source).await? {
                    self.add_by_id(mover, id).await?;
                }
            }
            index += 1;
        }
        if let Some(others) = self.volumes.get(named..).filter(|others| !others.is_empty()) {
            tell(format_args!(
                "note: the unfinished move includes {}, so this command does too",
                listed(others)
            ));
        }
        match self.unused_specs() {
            Some(unused) => {
                bail!("--spec is for {unused}, which is not among the volumes: {}", listed(&self.volumes))
            }
            None => Ok(()),
        }
    }

    async fn add_by_id(&mut self, mover: &Mover<'_>, id: VolumeId) -> anyhow::Result<()> {
        if self.volumes.iter().any(|volume| *volume.volume() == id) {
            return Ok(());
        }
        let holdings = match (&self.cluster, &self.unreachable) {
            (Some(cluster), _) => Some(cluster.holdings().await),
            (None, error) => error.clone().map(Err),
        };
        let source = mover.ec2.volume(&id).await?.value;
        let is_provisioned = source.is_some_and(|source| source.tags.contains_key(tags::VOLUME_NAME));
        let claims: Vec<_> = match holdings {
            Some(Ok(holdings)) => holdings.into_iter().filter(|holding| holding.volume == id).collect(),
            Some(Err(error)) if is_provisioned && error.kind != Kind::NotFound => {
                bail!(or_ec2_alone(error.context(format!("cannot tell whether a claim names {id}"))))
            }
            _ => {
                self.warnings.extend(is_provisioned.then(|| {
                    format!(
                        "no orchestrator was asked; if a claim or a Nomad volume names {id}, it is not updated unless \
                         you run this with --pvc or --nomad-volume, now or afterwards"
                    )
                }));
                Vec::new()
            }
        };
        let volume = match (&claims[..], &self.cluster) {
            ([Holding { claim, .. }], Some(cluster)) => cluster.movable(claim).await?,
            ([_, _, ..], _) => {
                bail!(
                    "{} all stand for {id}; see zonal-csi explain {id}",
                    listed(claims.iter().map(|it| &it.claim))
                )
            }
            _ => Movable::Unbound(id),
        };
        self.add(volume);
        Ok(())
    }

    fn add(&mut self, volume: Movable) {
        if self
            .volumes
            .iter()
            .all(|other| (other.volume(), other.claim()) != (volume.volume(), volume.claim()))
        {
            self.volumes.push(volume);
        }
    }

    fn add_all(&mut self, (volumes, foreign): (Vec<Movable>, Vec<String>)) {
        volumes.into_iter().for_each(|volume| self.add(volume));
        self.warnings.extend(foreign.into_iter().map(|why| format!("{why}, and stays where it is")));
    }

    fn unused_specs(&self) -> Option<String> {
        let is_used = |(namespace, id): &&(Option<String>, String)| {
            let mut claims = self.volumes.iter().filter_map(Movable::claim);
            claims.any(|claim| {
                claim.parts().1 == id && namespace.as_ref().is_none_or(|it| it == claim.parts().0)
            })
        };
        let name = |(namespace, id): &(Option<String>, String)| {
            quoted(&namespace.as_ref().map_or_else(|| id.clone(), |namespace| format!("{namespace}/{id}")))
        };
        Some(listed(self.specs.iter().filter(|spec| !is_used(spec)).map(name)))
            .filter(|unused| !unused.is_empty())
    }
}
