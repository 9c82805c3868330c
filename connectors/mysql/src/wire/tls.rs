//! TLS under the options that the client library is given.

use std::sync::Arc;

use mysql_async::{ClientIdentity, DriverError, SslOpts, TlsError};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::io::BufReader;
use tokio_rustls::TlsConnector;

use super::Socket;
use crate::errors::Answer;

/// Like the library, it checks the name whenever it checks the chain; `reach` finds a name for `verify_ca`.
pub async fn secure(socket: Socket, host: &str, options: &SslOpts) -> Answer<Socket> {
    let name = options.tls_hostname_override().unwrap_or(host).to_owned();
    let name = ServerName::try_from(name).map_err(TlsError::from)?;
    let connector = TlsConnector::from(Arc::new(client_config(options).await?));
    // rustls reads 4 KiB at a time.
    Ok(Box::new(connector.connect(name, BufReader::with_capacity(128 << 10, socket)).await?))
}

async fn client_config(options: &SslOpts) -> Answer<ClientConfig> {
    #[expect(deprecated, reason = "the client library gets its provider in this way, and both must accept the same")]
    let builder = ClientConfig::builder();
    let builder = if options.accept_invalid_certs() {
        let verifier = AnyServer(builder.crypto_provider().signature_verification_algorithms);
        builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier))
    } else {
        builder.with_root_certificates(roots(options).await?)
    };
    let Some(identity) = options.client_identity() else { return Ok(builder.with_no_client_auth()) };
    let (chain, key) = load(identity).await?;
    Ok(builder.with_client_auth_cert(chain, key).map_err(TlsError::from)?)
}

async fn roots(options: &SslOpts) -> Answer<RootCertStore> {
    let public = if options.disable_built_in_roots() { &[] } else { webpki_roots::TLS_SERVER_ROOTS };
    let mut roots = RootCertStore { roots: public.to_vec() };
    for file in options.root_certs() {
        for certificate in certificates(&file.read().await?)? {
            roots.add(certificate).map_err(TlsError::from)?;
        }
    }
    Ok(roots)
}

async fn load(identity: &ClientIdentity) -> Answer<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
    let chain = certificates(&identity.cert_chain().read().await?)?;
    let file = identity.priv_key().read().await?.into_owned();
    let key = PrivateKeyDer::from_pem_slice(&file).or_else(|_| PrivateKeyDer::try_from(file));
    Ok((chain, key.map_err(|_| DriverError::NoKeyFound)?))
}

/// A file with no PEM in it is one certificate in DER.
fn certificates(file: &[u8]) -> Answer<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_slice_iter(file).collect::<Result<Vec<_>, _>>().map_err(TlsError::from)?;
    Ok(if all.is_empty() { vec![file.to_vec().into()] } else { all })
}

/// For `preferred` and `required`, which encrypt but do not identify the server.
#[derive(Debug)]
struct AnyServer(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _presented: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        presented: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, presented, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        presented: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, presented, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
