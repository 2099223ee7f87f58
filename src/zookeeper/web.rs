//! Opens the HTTP ports, and starts the threads behind them: Eureka's and the admin routes'.

use std::sync::Arc;

use log::{info, warn};

use super::driver::{Message, listen};
use super::helpers::{self, Helper, Reporter};
use crate::admin::web::{Backend, Counter, Desk, Open, Port, PortDriver, PortRunning};
use crate::config::Config;
use crate::error::{Error, Result};
#[cfg(feature = "eureka")]
use crate::eureka;
use crate::membership::calls::{Callee, Caller};
use crate::net::{Encryption, Listener, PollHandle, Service};

pub struct Listeners {
    #[cfg(feature = "eureka")]
    /// Its main port, and its management port.
    eureka: Option<(Listener, Option<Listener>)>,
    admin: Vec<(Port, Listener)>,
}

/// In the order in which they end: the desk runs until the ports have let go of it.
#[derive(Default)]
pub struct Threads {
    #[cfg(feature = "eureka")]
    eureka: Option<Helper<eureka::server::Running>>,
    ports: Vec<Helper<PortRunning>>,
    desk: Option<Helper<Open>>,
}

impl Listeners {
    /// Leaves in `config` the ports that were bound.
    pub fn bind(config: &mut Config) -> Result<Self> {
        #[cfg(feature = "eureka")]
        let eureka = config.eureka.as_mut().map(listen_for_eureka).transpose()?;
        let mut admin = Vec::new();
        if let Some(mut address) = config.admin.server_address().filter(|_| config.zookeeper) {
            match listen(&mut address) {
                Ok(mut listener) => {
                    if let Some(usage) = config.tls.for_admin() {
                        let encryption = listener.encrypt(Encryption::load(&usage)?);
                        encryption.accepts_plain = !config.tls.encrypts_admin;
                    }
                    info!("admin commands listening on {address}");
                    config.admin.port = Some(address.port());
                    admin.push((Port::Commands, listener));
                }
                // ZooKeeper's members go on too, which lets several share a machine.
                Err(error) if config.ensemble.is_some() || config.admin.port.is_none() => {
                    warn!("{error}; going on without the admin port, which admin.serverPort moves");
                    config.admin.go_without_port();
                }
                Err(error) => return Err(moved_by(&error, "admin.serverPort (--admin-port)")),
            }
        }
        if let Some(mut address) = config.admin.metrics_address() {
            let key = "metricsProvider.httpPort (--metrics-port)";
            admin.push((Port::Metrics, listen(&mut address).map_err(|it| moved_by(&it, key))?));
            info!("metrics listening on {address}");
            config.admin.metrics_port = Some(address.port());
        }
        Ok(Self {
            #[cfg(feature = "eureka")]
            eureka,
            admin,
        })
    }

    /// Starts the poll thread too, on `services` and these.
    ///
    /// A member gives its `caller`, and gets back whatever answers the other members' calls.
    #[allow(clippy::type_complexity)]
    pub fn serve(
        self,
        mut services: Vec<Service>,
        config: &Config,
        inbox: &Reporter,
        #[cfg_attr(not(feature = "eureka"), allow(unused_variables))] caller: Option<
            Arc<dyn Caller>,
        >,
    ) -> Result<(Helper<PollHandle>, Threads, Option<Box<dyn Callee>>)> {
        let (reporter, others) = (inbox.clone(), services.len());
        let backend = Backend::new(config.clone(), move |it| _ = reporter.send(Message::Visit(it)));
        #[cfg(feature = "eureka")]
        let (backend, registry, callee) = match self.eureka.zip(config.eureka.clone()) {
            Some(((main, management), settings)) => {
                let (driver, running) =
                    eureka::server::Driver::open(settings, config.data_dir.as_deref(), caller)?;
                services.push(driver.service(main, management));
                let callee = Some(driver.callee());
                (backend.with_registry(driver.visitor()), Some((driver, running)), callee)
            }
            None => (backend, None, None),
        };
        #[cfg(not(feature = "eureka"))]
        let callee = None;
        let mut ports = Vec::new();
        for (port, listener) in self.admin {
            let (driver, running) = PortDriver::new();
            services.push(driver.service(listener));
            ports.push((port, driver, running));
        }
        let has_http = services.len() > others;
        let poll = helpers::start_polling(services, inbox)?;
        let mut threads = Threads::default();
        if !has_http {
            return Ok((poll, threads, None));
        }
        let (desk, open, queue) = Desk::open(Arc::new(backend));
        let counter = move |port| Counter::new(port, queue.clone());
        threads.desk = Some(Helper::spawn("paddock-admin", open, inbox, |_| desk.run())?);
        #[cfg(feature = "eureka")]
        if let Some((driver, running)) = registry {
            let (handle, counter) = (poll.input.clone(), counter(Port::Shared));
            let work = move |_: &Reporter| driver.run(&handle, &counter);
            threads.eureka = Some(Helper::spawn("paddock-eureka", running, inbox, work)?);
        }
        for (port, driver, running) in ports {
            let (handle, counter) = (poll.input.clone(), counter(port));
            let work = move |_: &Reporter| driver.run(&handle, counter);
            threads.ports.push(Helper::spawn("paddock-http", running, inbox, work)?);
        }
        Ok((poll, threads, callee))
    }
}

impl Threads {
    /// Stops Eureka ahead of the rest, since its last writes need the links between members.
    #[cfg(all(feature = "eureka", feature = "cluster"))]
    pub fn stop_eureka(&self) {
        if let Some(eureka) = &self.eureka {
            eureka.input.stop();
        }
    }

    #[cfg(all(feature = "eureka", feature = "cluster"))]
    pub fn is_eureka_running(&self) -> bool {
        self.eureka.as_ref().is_some_and(|eureka| !eureka.input.has_ended())
    }

    pub fn finish(self) -> Result {
        let outcome = self.ports.into_iter().map(Helper::finish).fold(Ok(()), Result::and);
        #[cfg(feature = "eureka")]
        let outcome = outcome.and(self.eureka.map_or(Ok(()), Helper::finish));
        outcome.and(self.desk.map_or(Ok(()), Helper::finish))
    }
}

#[cfg(feature = "eureka")]
fn listen_for_eureka(config: &mut eureka::ServerConfig) -> Result<(Listener, Option<Listener>)> {
    // A request to a peer would find the mistake too, but only as a line in the log.
    config.tls_for_peers().map(|usage| usage.load()).transpose()?;
    let tls = config.tls_for_port();
    let mut main = listen(&mut config.address)?;
    if let Some(usage) = &tls {
        main.encrypt(Encryption::load(usage)?);
    }
    let Some(address) = &mut config.management_address else { return Ok((main, None)) };
    let mut management = listen(address).map_err(|it| moved_by(&it, "management.server.port"))?;
    if let Some(usage) = tls.filter(|_| !config.management_is_plain) {
        management.encrypt(Encryption::load(&usage)?);
    }
    info!("health checks listening on {address}");
    Ok((main, Some(management)))
}

fn moved_by(error: &Error, key: &str) -> Error {
    Error::Config(format!("{error}; {key} moves it"))
}
