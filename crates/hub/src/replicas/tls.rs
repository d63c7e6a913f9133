//! TLS between replicas, with nothing to set up. Each derives the same key from the secret in their database, and
//! trusts the certificate of that key alone.

use std::{sync::Arc, time::Duration};

use aws_lc_rs::signature::Ed25519KeyPair;
use rcgen::{CertificateParams, KeyPair};
use sha2::{Digest, Sha256};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{ServerConfig, crypto::aws_lc_rs::default_provider, pki_types::PrivateKeyDer},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct PeerTls {
    pub acceptor: TlsAcceptor,
    pub client: reqwest::Client,
}

impl PeerTls {
    pub fn derive(secret: &str) -> Result<Self, Box<dyn std::error::Error>> {
        let pkcs8 = Ed25519KeyPair::from_seed_unchecked(&Sha256::digest(secret))?.to_pkcs8v1()?;
        let certificate =
            CertificateParams::new(["replica.invalid".into()])?.self_signed(&KeyPair::try_from(pkcs8.as_ref())?)?;
        let server =
            ServerConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions()?;
        let key = PrivateKeyDer::Pkcs8(pkcs8.as_ref().to_vec().into());
        let server = server.with_no_client_auth().with_single_cert(vec![certificate.der().clone()], key)?;
        // Replicas are dialled by IP address, so the key, and not a host name, tells a replica from an impostor.
        let client = reqwest::Client::builder()
            .tls_certs_only([reqwest::Certificate::from_der(certificate.der())?])
            .tls_danger_accept_invalid_hostnames(true);
        let client = client.no_proxy().http1_only().connect_timeout(CONNECT_TIMEOUT).build()?;
        Ok(Self { acceptor: Arc::new(server).into(), client })
    }
}

#[cfg(test)]
mod tests {
    use tokio::{io::AsyncWriteExt, net::TcpListener};

    use super::*;

    #[tokio::test]
    async fn only_a_replica_with_the_same_secret_is_trusted() {
        for (secret, is_trusted) in [("ours", true), ("another", false)] {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let asking = PeerTls::derive("ours")
                .unwrap()
                .client
                .get(format!("https://{}", listener.local_addr().unwrap()))
                .send();
            let answering = async {
                let mut stream =
                    PeerTls::derive(secret).unwrap().acceptor.accept(listener.accept().await.unwrap().0).await.ok()?;
                stream.shutdown().await.ok()
            };
            assert_eq!(tokio::join!(asking, answering).1.is_some(), is_trusted);
        }
    }
}
