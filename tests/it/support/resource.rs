//! A server that knows nothing of fences, in HTTP/1.1 and h2c. It records all that arrives.
//!
//! It is a key-value store by path: PUT sets, POST appends, DELETE removes, and GET reads (404
//! where nothing is set). Writes answer with the new value. As most servers do, it finishes a
//! complete request even if the sender has gone. It also serves as a test's application.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response, Version};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::picket::Host;
use super::wait::wait_for;

pub struct Resource {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
    serving: JoinSet<()>,
    host: Host,
}

/// A request, from the moment when its head arrived.
#[derive(Clone, Debug)]
pub struct Arrival {
    pub method: Method,
    /// The path and the query.
    pub target: String,
    pub version: Version,
    pub headers: HeaderMap,
    /// As much as has arrived.
    pub body: Vec<u8>,
    pub trailers: Option<HeaderMap>,
    pub complete: bool,
    /// The body broke off.
    pub cut: bool,
    /// Its place in the order in which requests took effect.
    pub applied: Option<usize>,
}

/// While it lives, complete requests to its paths are neither applied nor answered.
pub struct Hold(#[expect(dead_code, reason = "held for its drop")] watch::Sender<()>);

pub type Answer = Response<Full<Bytes>>;
type Script = Box<dyn Fn(&Arrival) -> Option<Answer> + Send>;

#[derive(Default)]
struct State {
    arrivals: Vec<Arrival>,
    applied: usize,
    values: HashMap<String, Vec<u8>>,
    holds: Vec<(String, watch::Receiver<()>)>,
    script: Option<Script>,
}

impl Resource {
    pub async fn start() -> Self {
        let host = Host::new();
        let address = host.at(27420);
        let listener = TcpListener::bind(address).await.unwrap();
        let (state, mut serving) = (Arc::<Mutex<State>>::default(), JoinSet::new());
        let shared = state.clone();
        serving.spawn(serve(listener, move |request| handle(request, shared.clone())));
        Self { address, state, serving, host }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Closes the port and every connection. The address stays taken while the result lives.
    pub async fn stop(mut self) -> Host {
        self.serving.shutdown().await;
        self.host
    }

    pub fn arrivals(&self) -> Vec<Arrival> {
        self.state.lock().arrivals.clone()
    }

    /// The first arrival that is as wanted.
    pub async fn wait_for(&self, wanted: impl Fn(&Arrival) -> bool) -> Arrival {
        let find = || self.state.lock().arrivals.iter().find(|it| wanted(it)).cloned();
        wait_for("a request at the resource", async || find()).await
    }

    pub fn value(&self, path: &str) -> Option<String> {
        self.state.lock().values.get(path).map(|it| String::from_utf8_lossy(it).into_owned())
    }

    /// Holds back the requests whose target starts with `prefix`.
    pub fn hold(&self, prefix: &str) -> Hold {
        let (hold, held) = watch::channel(());
        self.state.lock().holds.push((prefix.to_owned(), held));
        Hold(hold)
    }

    /// Where `script` gives an answer, that takes the place of the key-value store.
    pub fn answer_with(&self, script: impl Fn(&Arrival) -> Option<Answer> + Send + 'static) {
        self.state.lock().script = Some(Box::new(script));
    }
}

impl Arrival {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn fence(&self) -> Option<u64> {
        self.header("picket-fence").map(|fence| fence.parse().unwrap())
    }

    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap()
    }
}

pub fn answer(status: u16, body: impl Into<Bytes>) -> Answer {
    Response::builder().status(status).body(Full::new(body.into())).unwrap()
}

/// Runs each request to its end, even if its sender goes.
pub async fn serve<F: Future<Output = Answer> + Send + 'static>(
    listener: TcpListener,
    handle: impl Fn(Request<Incoming>) -> F + Clone + Send + 'static,
) {
    let mut connections = JoinSet::new();
    loop {
        let (stream, _) = listener.accept().await.unwrap();
        stream.set_nodelay(true).unwrap();
        let handle = handle.clone();
        let service = service_fn(move |request| tokio::spawn(handle(request)));
        connections.spawn(async move {
            let mut server = auto::Builder::new(TokioExecutor::new());
            server.http1().max_headers(1000);
            let _ = server.serve_connection(TokioIo::new(stream), service).await;
        });
        while connections.try_join_next().is_some() {}
    }
}

async fn handle(request: Request<Incoming>, state: Arc<Mutex<State>>) -> Answer {
    let (head, mut body) = request.into_parts();
    let target = head.uri.path_and_query().map(ToString::to_string).unwrap_or_default();
    let index = state.lock().record(Arrival {
        method: head.method,
        target: target.clone(),
        version: head.version,
        headers: head.headers,
        body: Vec::new(),
        trailers: None,
        complete: false,
        cut: false,
        applied: None,
    });
    while let Some(frame) = body.frame().await {
        let arrival = &mut state.lock().arrivals[index];
        match frame.map(|frame| frame.into_data()) {
            Ok(Ok(data)) => arrival.body.extend_from_slice(&data),
            Ok(Err(frame)) => arrival.trailers = frame.into_trailers().ok(),
            Err(_) => {
                arrival.cut = true;
                return answer(400, "the body broke off");
            }
        }
    }
    state.lock().arrivals[index].complete = true;
    let holds = state.lock().holds.clone();
    for (_, mut held) in holds.into_iter().filter(|(prefix, _)| target.starts_with(prefix)) {
        let _ = held.changed().await;
    }
    state.lock().apply(index)
}

impl State {
    fn record(&mut self, arrival: Arrival) -> usize {
        self.arrivals.push(arrival);
        self.arrivals.len() - 1
    }

    fn apply(&mut self, index: usize) -> Answer {
        let arrival = &mut self.arrivals[index];
        arrival.applied = Some(self.applied);
        self.applied += 1;
        if let Some(answer) = self.script.as_ref().and_then(|script| script(arrival)) {
            return answer;
        }
        let path = arrival.path().to_owned();
        match arrival.method {
            Method::PUT => drop(self.values.insert(path.clone(), arrival.body.clone())),
            Method::POST => self.values.entry(path.clone()).or_default().extend(&arrival.body),
            Method::DELETE => return answer(200, self.values.remove(&path).unwrap_or_default()),
            _ => {}
        }
        self.values.get(&path).map_or(answer(404, ""), |value| answer(200, value.clone()))
    }
}
