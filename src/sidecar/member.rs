//! The state that all of a sidecar's ports share.

use std::path::Path;
use std::sync::Arc;

use super::contention::Contention;
use super::health::Health;
use super::tenants::Tenants;
use super::work::{Admission, Contexts, Process};
use crate::config::{Config, Pin};
use crate::http::Server;
use crate::ownership::Ownership;

pub struct Member {
    pub config: Config,
    pub proofs: serde_json::Value,
    pub ownership: Arc<Ownership>,
    pub contention: Arc<Contention>,
    pub health: Arc<Health>,
    pub contexts: Arc<Contexts>,
    pub tenants: Option<Tenants>,
    /// One for each lease.
    pinning: Vec<Pinning>,
}

enum Pinning {
    Context(Arc<Admission>),
    Process(Arc<Process>),
}

impl Member {
    /// With no `state_dir`, what the process has used is remembered in memory alone.
    pub fn new(
        config: Config,
        proofs: serde_json::Value,
        state_dir: Option<&Path>,
        outbound: &Arc<Server>,
    ) -> anyhow::Result<Self> {
        let ownership = Arc::new(Ownership::new(&config));
        let contention = Arc::new(Contention::new(&config, ownership.clone()));
        let contexts = Arc::<Contexts>::default();
        let mut pinning = Vec::new();
        for (index, lease) in config.leases.iter().enumerate() {
            pinning.push(match lease.pin {
                Pin::Context => Pinning::Context(
                    Admission::new(&config, index, ownership.clone(), contexts.clone()).into(),
                ),
                Pin::Process => {
                    let memory = state_dir.map(|folder| {
                        folder.join(format!("{}.{}.pinned", config.service, lease.name))
                    });
                    Pinning::Process(
                        Process::new(&config, index, memory, contention.clone(), outbound.clone())?
                            .into(),
                    )
                }
            });
        }
        let tenants = config.tenants.as_ref().map(Tenants::new).transpose()?;
        Ok(Self {
            config,
            proofs,
            ownership,
            contention,
            health: Arc::default(),
            contexts,
            tenants,
            pinning,
        })
    }

    pub fn admission(&self, lease: usize) -> Option<&Arc<Admission>> {
        match &self.pinning[lease] {
            Pinning::Context(admission) => Some(admission),
            Pinning::Process(_) => None,
        }
    }

    pub fn process(&self, lease: usize) -> Option<&Arc<Process>> {
        match &self.pinning[lease] {
            Pinning::Process(process) => Some(process),
            Pinning::Context(_) => None,
        }
    }

    pub fn processes(&self) -> impl Iterator<Item = &Arc<Process>> {
        (0..self.pinning.len()).filter_map(|lease| self.process(lease))
    }
}
