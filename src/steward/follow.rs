//! Moves a pod's volumes to a zone where the pod can run, if they have opted in.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use futures::future::try_join_all;
use tokio::{
    task::{AbortHandle, JoinSet},
    time::{Instant, sleep},
};

use crate::{
    controller::relocate::{Mover, Status, Subject},
    ec2::Ec2,
    model::{Error, Kind, Result, Zone, listed, tags},
    orchestrator::kubernetes::{
        Party, Tenant,
        claim::Claim,
        events::{Events, Notice},
        stranded::{Relief, Stranded, Verdict},
    },
};

const SURVEY_GAP: Duration = Duration::from_secs(10);
/// Before a pod whose volumes stay is looked at again. A look reads every node and pod.
const REST: Duration = Duration::from_secs(30);
/// Before a move that was undone, or that somebody took over, is tried again.
const REST_AFTER_FAILURE: Duration = Duration::from_secs(15 * 60);
/// A stranded pod's volumes have no user. If one appears, the pod has found a node after all.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Follow {
    pub cluster: Stranded,
    pub events: Events,
    pub ec2: Ec2,
    /// How long a pod must have been unschedulable.
    pub after: Duration,
    /// How long a volume that has moved stays where it is.
    pub cooldown: Duration,
    /// How many pods may have their volumes moving.
    pub most_at_once: usize,
}

/// What this steward is doing, by the uid of each pod. None of it need outlive the process.
#[derive(Default)]
struct Work {
    tasks: JoinSet<(String, Duration)>,
    moving: BTreeMap<String, (AbortHandle, Option<Tenant>)>,
    resting_until: BTreeMap<String, Instant>,
}

impl Follow {
    /// Dropping this ends every move that it began. The next steward resumes them.
    pub async fn run(&self) -> Infallible {
        let mut work = Work::default();
        loop {
            work.tidy();
            if let Err(error) = self.survey(&mut work).await {
                tracing::warn!(%error, "cannot tell which pods are stranded");
            }
            sleep(SURVEY_GAP).await;
        }
    }

    async fn survey(&self, work: &mut Work) -> Result<()> {
        for (party, to) in self.cluster.unfinished().await? {
            if work.moving.len() < self.most_at_once && work.is_due(&party.pod.uid) {
                work.start(self, party, to, None);
            }
        }
        for pod in self.cluster.pods(self.after, self.ec2.now()).await? {
            if work.moving.len() >= self.most_at_once || !work.is_due(&pod.metadata.uid) {
                continue;
            }
            let expected: Vec<_> = work.moving.values().filter_map(|(_, tenant)| tenant.clone()).collect();
            let verdict = match self.cluster.assess(&pod, &expected, self.cooldown, self.ec2.now()).await {
                Ok(Verdict::Move(relief)) => self.unless_held(relief).await,
                verdict => verdict,
            };
            match verdict.unwrap_or_else(|error| Verdict::Stay(format!("of an error: {error}"))) {
                Verdict::Move(relief) => work.start(self, relief.party, relief.to, Some(relief.tenant)),
                Verdict::NotAsked => work.rest(pod.metadata.uid.unwrap_or_default(), REST),
                Verdict::Stay(why) => {
                    let notice = Notice::warning(
                        "VolumesNotMoved",
                        format!("its volumes stay where they are, because {why}"),
                    );
                    self.events.publish(&kube::Resource::object_ref(&pod, &()), notice).await;
                    work.rest(pod.metadata.uid.unwrap_or_default(), REST);
                }
            }
        }
        Ok(())
    }

    /// A volume that is attached is fencing's business, and one that is moving is somebody else's.
    async fn unless_held(&self, relief: Box<Relief>) -> Result<Verdict> {
        let mover = Mover { ec2: &self.ec2, patience: PATIENCE, report: &drop };
        for id in &relief.volumes {
            let plan = mover.plan(id, &relief.to).await?;
            if let Some(attachment) = plan.source.attachments.first() {
                return Ok(Verdict::Stay(format!("{id} is still attached to {}", attachment.instance)));
            }
            if plan.source.tags.contains_key(tags::MOVING) {
                return Ok(Verdict::Stay(format!("{id} is being moved already")));
            }
        }
        Ok(Verdict::Move(relief))
    }

    /// Answers with how long to leave the pod alone.
    async fn relieve(&self, party: &Party, to: &Zone) -> Duration {
        let claims = listed(&party.claims);
        let notice =
            Notice::normal("MovingVolumes", format!("moving {claims} to {to}, where the pod can run"));
        self.events.publish(&party.pod, notice).await;
        let (notice, rest) = match self.relocate(party, to).await {
            Ok(moves) => {
                let message =
                    format!("moved {claims} to {to} ({moves}); the sources are kept until you delete them");
                (Notice::normal("VolumesMoved", message), REST)
            }
            Err(error) => {
                let rest = if error.kind == Kind::Unavailable { REST } else { REST_AFTER_FAILURE };
                let message = format!(
                    "cannot move {claims} to {to}: {error}; next try in {}",
                    humantime::format_duration(rest)
                );
                (Notice::warning("MoveFailed", message), rest)
            }
        };
        self.events.publish(&party.pod, notice).await;
        rest
    }

    /// Moves all the claims, or undoes the move of all. Answers with each source and its copy.
    async fn relocate(&self, party: &Party, to: &Zone) -> Result<String> {
        let (Stranded { client, driver }, namespace) =
            (&self.cluster, party.pod.namespace.as_deref().unwrap_or_default());
        let mut claims =
            try_join_all(party.claims.iter().map(|name| Claim::find(client, namespace, name, driver)))
                .await?;
        claims.iter_mut().for_each(|claim| claim.follows = Some(party.clone()));
        let subjects: Vec<_> =
            claims.iter().map(|claim| Subject { volume: &claim.volume, binding: claim }).collect();
        let report = |status: Status| tracing::debug!(volume = %status.volume, "{}", status.doing);
        let mover = Mover { ec2: &self.ec2, patience: PATIENCE, report: &report };
        let error = match mover.relocate(&subjects, to).await {
            Ok(copies) => {
                return Ok(listed(
                    claims.iter().zip(copies).map(|(claim, copy)| format!("{} to {}", claim.volume, copy.id)),
                ));
            }
            // An outage is resumed from, and a run that took over is left to it.
            Err(error) if matches!(error.kind, Kind::Unavailable | Kind::Aborted) => return Err(error),
            Err(error) => error,
        };
        // A claim that has arrived is past its swap, although its present volume does not say so.
        for claim in &claims {
            if self.ec2.volume(&claim.volume).await?.value.is_some_and(|volume| volume.location.zone == *to) {
                return Err(error);
            }
        }
        let outcome = match mover.abort(&subjects).await {
            Ok(remarks) => listed(["the move was undone".to_owned()].into_iter().chain(remarks)),
            Err(refusal) => format!("the move was not undone: {refusal}"),
        };
        Err(Error::new(error.kind, format!("{error} ({outcome})")))
    }
}

impl Work {
    fn tidy(&mut self) {
        // A task that finishes after this stays in `moving` until its rest is known.
        self.moving.retain(|_, (task, _)| !task.is_finished());
        while let Some(ended) = self.tasks.try_join_next() {
            match ended {
                Ok((uid, rest)) => self.rest(uid, rest),
                Err(error) => tracing::error!(%error, "a move ended abnormally"),
            }
        }
        self.resting_until.retain(|_, until| *until > Instant::now());
    }

    fn is_due(&self, uid: &Option<String>) -> bool {
        uid.as_ref()
            .is_some_and(|uid| !self.moving.contains_key(uid) && !self.resting_until.contains_key(uid))
    }

    fn rest(&mut self, uid: String, rest: Duration) {
        self.resting_until.insert(uid, Instant::now() + rest);
    }

    fn start(&mut self, follow: &Follow, party: Party, to: Zone, tenant: Option<Tenant>) {
        let (follow, uid) = (follow.clone(), party.pod.uid.clone().unwrap_or_default());
        let key = uid.clone();
        let task = self.tasks.spawn(async move { (uid, follow.relieve(&party, &to).await) });
        self.moving.insert(key, (task, tenant));
    }
}
