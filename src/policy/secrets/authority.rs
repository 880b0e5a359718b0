//! The certificate authority of one sandbox.
//!
//! The hosts are known from the start. So it signs a certificate for each, and its key is then
//! dropped: nothing can sign with it again.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    NameConstraints, SanType, SerialNumber,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;

use crate::policy::hosts::Host;
use crate::{Error, Result, http};

type AnyError = Box<dyn std::error::Error + Send + Sync>;

pub(crate) struct Authority {
    /// In PEM.
    certificate: String,
    servers: Vec<(Host, Arc<ServerConfig>)>,
}

impl Authority {
    pub(super) fn new(hosts: &[&Host]) -> Result<Self> {
        Self::generate(hosts).map_err(|cause| {
            Error::failed("cannot make certificates for the hosts of the secrets").caused_by(cause)
        })
    }

    fn generate(hosts: &[&Host]) -> Result<Self, AnyError> {
        let key = KeyPair::generate()?;
        // Clients look an issuer up by its name, and a sandbox may run in another.
        let mut params = params(&format!("Coldroom sandbox {:016x}", fastrand::u64(..)));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        params.name_constraints = Some(constraints(hosts));
        let certificate = pem(params.self_signed(&key)?.der());
        let issuer = Issuer::new(params, key);
        let mut servers = Vec::new();
        for &host in hosts {
            servers.push((host.clone(), Arc::new(server(host, &issuer)?)));
        }
        Ok(Self { certificate, servers })
    }

    pub(super) fn certificate(&self) -> &str {
        &self.certificate
    }

    /// What the proxy needs to answer as this host.
    pub(crate) fn server(&self, host: &Host) -> Option<Arc<ServerConfig>> {
        self.servers.iter().find(|(own, _)| own == host).map(|(_, server)| server.clone())
    }
}

/// There is no common name, which some clients would hold against the name constraints. The dates
/// stay rcgen's own, which cover any clock.
fn params(organization: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, organization);
    params.serial_number = Some(SerialNumber::from(fastrand::u64(1 << 56..1 << 63)));
    params
}

/// A kind of name that the constraints do not mention would be allowed without limit.
fn constraints(hosts: &[&Host]) -> NameConstraints {
    let subtree =
        |address, bits| GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(address, bits));
    let permitted = hosts.iter().map(|host| match host {
        Host::Domain(name) => GeneralSubtree::DnsName(name.clone()),
        Host::Address(address) => subtree(*address, if address.is_ipv4() { 32 } else { 128 }),
    });
    let mut constraints =
        NameConstraints { permitted_subtrees: permitted.collect(), excluded_subtrees: Vec::new() };
    if hosts.iter().all(|host| matches!(host, Host::Address(_))) {
        constraints.permitted_subtrees.push(GeneralSubtree::DnsName("invalid".into()));
    } else if hosts.iter().all(|host| matches!(host, Host::Domain(_))) {
        constraints.excluded_subtrees = vec![
            subtree(Ipv4Addr::UNSPECIFIED.into(), 0),
            subtree(Ipv6Addr::UNSPECIFIED.into(), 0),
        ];
    }
    constraints
}

fn server(host: &Host, issuer: &Issuer<KeyPair>) -> Result<ServerConfig, AnyError> {
    let key = KeyPair::generate()?;
    let mut params = params("Coldroom proxy");
    params.subject_alt_names = vec![match host {
        Host::Domain(name) => SanType::DnsName(name.as_str().try_into()?),
        Host::Address(address) => SanType::IpAddress(*address),
    }];
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.use_authority_key_identifier_extension = true;
    let certificate = params.signed_by(&key, issuer)?.der().clone();
    let mut config = ServerConfig::builder_with_provider(http::crypto())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(
            vec![certificate],
            PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
        )?;
    config.alpn_protocols = vec![b"http/1.1".to_vec(), b"http/1.0".to_vec()];
    Ok(config)
}

fn pem(certificate: &[u8]) -> String {
    let lines: String = certificate.chunks(48).map(|line| STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}
