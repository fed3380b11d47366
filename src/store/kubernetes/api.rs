//! Requests for the Leases of one namespace.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, anyhow, bail};
use http::{Method, Request, StatusCode};
use http_body_util::BodyExt;
use kube::client::Body;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::store::link::LoginRefused;

#[derive(Clone)]
pub struct Cluster {
    pub kubeconfig: Option<PathBuf>,
    pub namespace: Option<String>,
}

impl Cluster {
    /// Reads the credentials afresh, so a new client has the latest token and certificate.
    pub async fn connect(self) -> anyhow::Result<Api> {
        let mut config = self.config().await?;
        config.default_retry = false;
        // HTTPS_PROXY is meant for the application, and may well lead to picket itself.
        config.proxy_url = None;
        let namespace = self.namespace.unwrap_or_else(|| config.default_namespace.clone());
        let server = config.cluster_url.host().unwrap_or_default().to_owned();
        // It may run a credential plugin and wait for it.
        let client = tokio::task::spawn_blocking(|| Client::try_from(config)).await??;
        Ok(Api { client, server, namespace })
    }

    async fn config(&self) -> anyhow::Result<Config> {
        let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
        let file = match &self.kubeconfig {
            Some(file) => Kubeconfig::read_from(file),
            None if is_set("KUBERNETES_SERVICE_HOST") && !is_set("KUBECONFIG") => {
                return Config::incluster().context(
                    "the pod has no service account token; set automountServiceAccountToken",
                );
            }
            None => Kubeconfig::read(),
        };
        let file = file.map_err(|error| match error {
            // The parser quotes the file, and so its secrets.
            KubeconfigError::Parse(_) => {
                anyhow!("the kubeconfig is malformed; `kubectl config view` says where")
            }
            error => anyhow!("{error}; outside a pod, set KUBECONFIG"),
        })?;
        Ok(Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?)
    }
}

pub struct Api {
    client: Client,
    server: String,
    namespace: String,
}

/// The API server's answer, where it is no success.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub status: StatusCode,
    message: String,
}

impl Api {
    /// `rest` follows the path of the Leases. A refusal is no fault of the connection's, and a
    /// throttled server has no use for new handshakes, so it is kept apart from errors.
    pub async fn open(
        &self,
        method: Method,
        rest: &str,
        body: Option<&Value>,
    ) -> anyhow::Result<Result<Body, Refusal>> {
        let Self { client, server, namespace } = self;
        let request = Request::builder()
            .method(method)
            .uri(format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases{rest}"))
            .header("content-type", "application/json")
            .header("user-agent", concat!("picket/", env!("CARGO_PKG_VERSION")))
            .body(body.map_or_else(Body::empty, |body| body.to_string().into_bytes().into()))?;
        let response =
            client.send(request).await.with_context(|| format!("cannot reach {server}"))?;
        let status = response.status();
        if status.is_success() {
            return Ok(Ok(response.into_body()));
        }
        let answer: Value = json(response.into_body()).await.unwrap_or_default();
        let message =
            format!("{status}: {}", answer["message"].as_str().unwrap_or("no reason given"));
        let message = match status {
            StatusCode::UNAUTHORIZED => bail!(LoginRefused(format!(
                "{server} does not accept the service account's token or the kubeconfig's credentials"
            ))),
            StatusCode::FORBIDDEN => format!(
                "{message}; picket needs a Role in namespace {namespace} with get, list, watch, \
                 create, update and delete on leases.coordination.k8s.io"
            ),
            StatusCode::TOO_MANY_REQUESTS => format!("{message}; give picket a FlowSchema"),
            _ if status.is_server_error() => bail!(message),
            _ => message,
        };
        Ok(Err(Refusal { status, message }))
    }
}

pub async fn json<T: DeserializeOwned>(body: Body) -> anyhow::Result<T> {
    serde_json::from_slice(&body.collect().await?.to_bytes()).context("the answer is malformed")
}
