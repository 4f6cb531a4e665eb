//! Finds out whether Nomad would accept each write of a move. Nomad has no dry run, but it checks a token before
//! it checks a request, so each request here is one that can have no effect.

use reqwest::Method;
use serde_json::{Value, json};

use super::{Registration, Standing, record};
use crate::{
    model::{Kind, Result, Zone},
    orchestrator::{
        catalog::Purpose,
        nomad::{
            jobs::JobAllocation,
            variables::{self, UNREACHED_INDEX},
        },
    },
};

/// A registration with nothing but this id is never valid.
const INVALID: &str = "zonal-csi-dry-run";

impl Registration {
    pub(super) async fn rehearse_move(&self, to: &Zone) -> Result<()> {
        let registration = match self.standing(None).await? {
            Standing::Source(current) => record::fields_of(&current),
            Standing::Vacant(saved) => saved.registration,
            _ => return Ok(()),
        };
        // The copy does not exist yet, so the source takes its part. An undone move registers the source.
        let copy = self.for_copy(registration.clone(), &self.volume, to)?;
        self.rehearse_registering(vec![copy, self.with_spec(registration)?]).await?;
        self.rehearse_saving().await
    }

    /// Checks the token alone, so that the plugin makes no call about the volume.
    pub(in crate::orchestrator::nomad) async fn rehearse_rights(&self) -> Result<()> {
        self.rehearse_registering(Vec::new()).await?;
        self.rehearse_saving().await
    }

    async fn rehearse_saving(&self) -> Result<()> {
        let path = format!("{}dry-run", record::FOLDER);
        self.nomad
            .put_variable(&path, &[("volume".to_owned(), self.id.clone())].into(), UNREACHED_INDEX)
            .await?;
        let request = self.nomad.request(Method::DELETE, &variables::segments(&path));
        let doing = format!("delete a variable in {}", record::FOLDER);
        match self.nomad.send_unless_conflict(&doing, request.query(&[("cas", UNREACHED_INDEX)])).await {
            Err(error) if error.kind != Kind::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    /// Nomad and the plugin check each volume of a request in turn, and Nomad stores none unless all have passed.
    async fn rehearse_registering(&self, mut registrations: Vec<Value>) -> Result<()> {
        // Under their own id, they would be checked as updates.
        registrations.iter_mut().for_each(|registration| registration["ID"] = json!(INVALID));
        registrations.push(json!({"ID": INVALID}));
        let request = self.nomad.request(Method::PUT, &["volume", "csi", INVALID]);
        let request = request.json(&json!({"Volumes": registrations}));
        match self.nomad.send(&format!("register {self} again, in a dry run"), request).await {
            Err(error) if error.message.contains("missing plugin id") => Ok(()),
            Err(mut error) => {
                error.message += match error.kind {
                    Kind::PermissionDenied => " (it needs csi-write-volume, and the plugin policy read)",
                    _ => "; to correct its plugin_id or its parameters, pass them with --spec FILE",
                };
                Err(error)
            }
            Ok(_) => Ok(()),
        }
    }

    pub(super) async fn rehearse_restart(&self) -> Result<()> {
        self.nomad.evaluate(&self.namespace, "zonal-csi no such job", false).await?;
        let allocations = self.allocations().await?;
        // The signal would wait for a client that is lost.
        let is_asked =
            |it: &&JobAllocation| it.client_status == "running" && self.purpose != Purpose::Recovery;
        let Some(running) = allocations.iter().find(is_asked) else {
            return Ok(());
        };
        // A signal needs the same right as a stop, and no task has a slash in its name.
        let request = self.nomad.request(Method::POST, &["client", "allocation", &running.id, "signal"]);
        let request = request.json(&json!({"Task": "zonal-csi/no-such-task", "Signal": "SIGCONT"}));
        match self
            .nomad
            .send(&format!("stop allocation {} (alloc-lifecycle), in a dry run", running.id), request)
            .await
        {
            Err(error) if error.kind == Kind::PermissionDenied => Err(error),
            _ => Ok(()),
        }
    }
}
