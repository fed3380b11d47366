//! HTTP/2, frame by frame.

use bytes::Bytes;
use h2::client::SendRequest;
use http::{HeaderMap, Request, Response, Version};
use tokio::io::{AsyncRead, AsyncWrite};

use super::*;
use crate::support::resource::Resource;

pub async fn client(
    io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> SendRequest<Bytes> {
    let (sender, driver) = h2::client::handshake(io).await.unwrap();
    tokio::spawn(driver);
    sender
}

pub fn post(url: &str) -> Request<()> {
    Request::post(url).body(()).unwrap()
}

#[tokio::test]
async fn http2_stays_http2_with_its_trailers_and_without_forged_stamps() {
    let resource = Resource::start().await;
    let legs = Legs::to(resource.address).await;
    for leg in LEGS {
        let mut sender = client(legs.open(leg).await.stream).await;
        let url = format!("http://{}/{leg:?}", legs.server);
        let (answer, mut upload) = sender.send_request(post(&url), false).unwrap();
        upload.send_data(vec![7; 3 << 20].into(), false).unwrap();
        let trailers = ["x-sum", "picket-fence"].map(|name| (name.parse().unwrap(), 9.into()));
        upload.send_trailers(HeaderMap::from_iter(trailers.clone())).unwrap();
        let (mut body, mut length) = (within("the answer", answer).await.unwrap().into_body(), 0);
        while let Some(data) = within("its body", body.data()).await.transpose().unwrap() {
            length += data.len();
            body.flow_control().release_capacity(data.len()).unwrap();
        }
        let arrival = resource.arrivals().pop().unwrap();
        assert_eq!((length, arrival.version), (3 << 20, Version::HTTP_2), "{leg:?}");
        assert_eq!(arrival.fence().is_some(), leg != PassThrough);
        assert_eq!(arrival.trailers, Some(trailers.into_iter().take(1).collect()));
    }
}

#[tokio::test]
async fn an_early_answer_arrives_whole_although_the_server_then_resets_the_upload() {
    let (server, legs) = Puppet::start().await;
    for (leg, text) in LEGS.into_iter().flat_map(|leg| [(leg, ""), (leg, "too large")]) {
        let mut sender = client(legs.open(leg).await.stream).await;
        let url = format!("http://{}/x", legs.server);
        let (answer, mut upload) = sender.send_request(post(&url), false).unwrap();
        upload.send_data("more to come".into(), false).unwrap();
        let mut connection = h2::server::handshake(server.accept().await.stream).await.unwrap();
        let (request, mut respond) = connection.accept().await.unwrap().unwrap();
        let head = Response::builder().status(413).body(()).unwrap();
        let mut body = respond.send_response(head, text.is_empty()).unwrap();
        if !text.is_empty() {
            body.send_data(Bytes::from(text), true).unwrap();
        }
        drop((request, respond, body));
        connection.graceful_shutdown();
        let served = tokio::spawn(async move { connection.accept().await.is_some() });

        let answer = within("the answer", answer).await.unwrap();
        assert_eq!(answer.status(), 413, "{leg:?}");
        let (mut body, mut frames) = (answer.into_body(), Vec::new());
        while let Some(data) = within("its body", body.data()).await {
            frames.push(data.unwrap_or_else(|error| panic!("{leg:?} {text:?}: {error}")));
        }
        assert_eq!((frames.concat(), frames.is_empty()), (text.into(), text.is_empty()), "{leg:?}");
        within("the server to close", served).await.unwrap();
    }
}

#[tokio::test]
async fn an_http2_client_that_expects_to_continue_is_refused_early_or_served_once_it_sends() {
    let resource = Resource::start().await;
    let legs = Legs::to(resource.address).await;
    let expecting = async |stream| {
        let mut request = post(&format!("http://{}/x", legs.server));
        request.headers_mut().insert("expect", "100-continue".parse().unwrap());
        client(stream).await.send_request(request, false).unwrap()
    };
    let (answer, _upload) = expecting(Raw::connect(legs.gate.inbound()).await.stream).await;
    assert_eq!(within("the refusal", answer).await.unwrap().status(), 428);
    for leg in LEGS {
        let (answer, mut upload) = expecting(legs.open(leg).await.stream).await;
        upload.send_data(format!("{leg:?}").into(), true).unwrap();
        assert!(within("the answer", answer).await.unwrap().status().is_success(), "{leg:?}");
        assert_eq!(resource.arrivals().pop().unwrap().body, format!("{leg:?}").as_bytes());
    }
}
