//! Every place that Spring takes a setting from is read in Spring's order, or stops the start.

use super::*;

const PASSWORD: &str = "spring.security.user.password: s3cret";
const PASSWORD_OPTION: &str = "-Dspring.security.user.password=s3cret";

/// An `application.yml`, and another file that has the password.
fn with_password_in(path: &str, application: &str) -> Setup {
    files(&[("application.yml", application), (path, PASSWORD)])
}

impl Setup {
    #[track_caller]
    fn assert_protected(self) {
        assert_eq!(self.config().credentials, Some(Credentials::new("user", "s3cret")));
    }

    #[track_caller]
    fn assert_open(self) {
        assert_eq!(self.config().credentials, None);
    }
}

#[test]
fn a_password_is_found_in_every_default_location() {
    for path in [
        "config/application.yml",
        "config/secrets/application.properties",
        "config/application-default.yaml",
        "bootstrap.yml",
        "config/bootstrap-default.properties",
    ] {
        with_password_in(path, "").assert_protected();
    }
    files(&[("config/application.yml", ""), ("application.yml", PASSWORD)]).assert_protected();
    files(&[("bootstrap.properties", ""), ("application.yml", PASSWORD)]).assert_protected();
    with_password_in("config/..data/application.yml", "").assert_open();
    with_password_in("application.xml", "").assert_refused("application.xml: Paddock reads only");
}

#[test]
fn each_file_beats_those_before_it() {
    let paths = [
        "bootstrap.yml",
        "config/bootstrap.yml",
        "bootstrap-a.yml",
        "application.yml",
        "application.properties",
        "imported.yml",
        "config/application.yml",
        "config/x/application.yml",
        "config/y/application.yml",
        "config/x/application.properties",
        "application-a.yml",
        "config/application-a.yml",
        "application-b.yml",
        "imported-a.yml",
        "more/application.yml",
        "more/application-a.yml",
        "last.yml",
    ];
    for strongest in 0..paths.len() {
        let text = |index: usize| {
            let is_importer = paths[index] == "application.properties";
            let import = if is_importer { "spring.config.import: imported.yml" } else { "" };
            let port = if index <= strongest { format!("server.port: {index}") } else { "".into() };
            format!("{import}\n{port}")
        };
        let texts: Vec<_> = (0..paths.len()).map(text).collect();
        let mut all: Vec<_> = paths.into_iter().zip(texts.iter().map(String::as_str)).collect();
        all.swap(0, 3);
        let setup = files(&all).environment("a,b").variable("SPRING_CONFIG_IMPORT", "last.yml");
        let port = setup.variable("SPRING_CONFIG_ADDITIONALLOCATION", "more/").port();
        assert_eq!(paths[usize::from(port)], paths[strongest]);
    }
}

#[test]
fn variables_say_where_the_files_are() {
    for (name, value, path) in [
        ("SPRING_CONFIG_LOCATION", "file:etc/", "etc/application.yml"),
        ("SPRING_CONFIG_LOCATION", "classpath:/;optional:absent/,etc/", "etc/bootstrap.yml"),
        ("SPRING_CONFIG_ADDITIONAL_LOCATION", "etc/*/", "etc/a/application.yml"),
        ("SPRING_CONFIG_ADDITIONALLOCATION", "etc/*/x.yml", "etc/a/x.yml"),
        ("SPRING_CONFIG_NAME", "other,registry", "config/registry.yml"),
        ("SPRING_CONFIG_IMPORT_0_", "optional:file:my%20x.yml", "my x.yml"),
        ("SPRING_CLOUD_BOOTSTRAP_NAME", "early", "early.yml"),
        ("SPRING_CLOUD_BOOTSTRAP_LOCATION", "classpath:early.yml", "early.yml"),
        ("JAVA_OPTS", "-Dspring.config.location=x.yml", "x.yml"),
        ("RUN_ARGS", "--debug --spring.config.location=x.yml", "x.yml"),
    ] {
        with_password_in(path, "").variable(name, value).assert_protected();
    }
    let bootstrap = ("bootstrap.yml", "spring.config.name: registry");
    files(&[bootstrap, ("registry.yml", PASSWORD)]).assert_protected();
}

#[test]
fn a_stated_location_takes_the_place_of_the_default_ones() {
    let setup = || with_password_in("config/application.yml", "server.port: 1");
    let config = setup().define("spring.config.location=optional:absent/").config();
    assert_eq!((config.address.port(), config.credentials), (1, None));
    let absent = || setup().variable("SPRING_CONFIG_LOCATION", "absent/");
    absent().assert_refused("SPRING_CONFIG_LOCATION: absent/ does not exist");
    absent().variable("SPRING_CONFIG_ON_NOT_FOUND", "ignore").assert_open();
}

#[test]
fn imports_are_read_in_every_form() {
    for (import, path) in [
        ("x.yml", "x.yml"),
        ("[optional:absent.yml, 'classpath:/x.yml']", "x.yml"),
        ("optional:file:.env[.properties]", ".env"),
        ("optional:x.yml", "x-default.yml"),
        ("file:./etc/", "etc/application.yml"),
        ("${folder}/x.yml\n---\nfolder: etc", "etc/x.yml"),
    ] {
        with_password_in(path, &format!("spring.config.import: {import}")).assert_protected();
    }
    let importer = ("config/a/application.yml", "spring.config.import: x.yml");
    files(&[("application.yml", ""), importer, ("config/b/x.yml", PASSWORD)]).assert_protected();
    let chain = [
        ("application.yml", "spring.config.import: etc/a.yml"),
        ("etc/a.yml", "spring.config.import: b.yml, a.yml, ../application.yml"),
        ("etc/b.yml", PASSWORD),
    ];
    files(&chain).variable("SPRING_CONFIG_IMPORT", "").assert_protected();
    files(&chain).define("spring.config.import=").assert_open();
    yaml("spring.config.import: env:MORE[.yaml]").variable("MORE", PASSWORD).assert_protected();
    yaml("spring.config.import: x.yml").assert_refused("line 1: spring.config.import: x.yml does");
    let for_a = "spring.config.activate.on-profile: a\nspring.config.import: x.yml";
    yaml(for_a).environment("b").assert_open();
}

#[test]
fn a_config_tree_gives_a_key_for_each_file() {
    let tree = |location: &str, path, rest: &str| {
        let text = format!("spring.config.import: configtree:{location}\n{rest}");
        files(&[("application.yml", &text), (path, "s3cret\n")])
    };
    tree("run/", "run/spring.security.user.password", "").assert_protected();
    tree("run/*/", "run/a/spring/security.user/password", "").assert_protected();
    tree("run/", "run/word", "spring.security.user.password: ${word}").assert_protected();
    tree("absent/", "word", "").assert_refused("does not exist");
}

#[test]
fn settings_from_a_service_stop_the_start_until_they_are_waived() {
    for text in [
        "spring.config.import: optional:configserver:http://a:s3cret@b/",
        "spring.cloud.config.uri: http://a:s3cret@b/",
        "spring.cloud.config.discovery.enabled: true",
    ] {
        yaml(text).assert_refused("-Dspring.cloud.config.enabled=false");
        yaml(text).define("spring.cloud.config.enabled=false").assert_open();
    }
    yaml("spring.config.import: optional:vault://").assert_refused("vault: may have a password");
    yaml("spring.config.import: https://a:s3cret@b/x.yml").assert_refused("from elsewhere");
    yaml("spring.cloud.nacos.config.server-addr: a").assert_refused("from elsewhere");
    yaml("spring.cloud.config.server.git.uri: a").assert_open();
    let bound = yaml("spring.security.user.password: ${vcap.services.a.credentials.b:weak}");
    bound.variable("VCAP_SERVICES", "{}").assert_refused("does not read VCAP_SERVICES");
}

#[test]
fn a_profile_is_chosen_from_every_source() {
    let setup = |text| with_password_in("application-secure.yml", text);
    for (name, value) in [
        ("JAVA_TOOL_OPTIONS", "-Xmx1g -Dspring.profiles.active='a, secure'"),
        ("JDK_JAVA_OPTIONS", "-Dspring.profiles.include[0]=secure"),
        ("SPRING_PROFILES_INCLUDE_0", "secure"),
        ("SPRING_APPLICATION_JSON", r#"{"spring.profiles": {"active": ["secure"]}}"#),
    ] {
        setup("spring.profiles: {active: a, include: b}").variable(name, value).assert_protected();
    }
    let includes = "spring.profiles.include: secure";
    setup(includes).variable("SPRING_PROFILES_INCLUDE", "a").assert_protected();
    for text in [
        "spring.profiles.include: secure\n---\nspring.profiles.include: a",
        "spring.profiles.active: a\n---\nspring.profiles: a\nspring.profiles.include: secure",
        "spring.profiles: default\nspring.profiles.active: secure",
    ] {
        setup(text).assert_protected();
    }
    let early = ("bootstrap.yml", "spring.profiles.active: secure");
    let late = ("application.yml", "spring.profiles.active: a");
    files(&[late, early, ("application-secure.yml", PASSWORD)]).assert_protected();
    setup("spring.profiles.active: '@profile@'").assert_refused("Maven fills this in");
}

#[test]
fn a_profiles_file_may_be_the_one_that_is_named() {
    let base = ("application.yml", "spring.profiles.active: a\nspring.application.name: base");
    let named = ("application-b.yml", "server.port: 2");
    let setup = || files(&[named, base, ("application-a.yml", "server.port: 1")]);
    let config = setup().config();
    assert_eq!((config.address.port(), &*config.app_name), (2, "base"));
    assert_eq!(setup().environment("a").port(), 1);
    files(&[named, ("application-b-c.yml", PASSWORD)]).environment("c").assert_protected();
}

#[test]
fn a_file_of_which_nothing_applies_needs_a_profile() {
    let setup = || files(&[("peer.yml", &format!("spring.profiles: b\n{PASSWORD}"))]);
    setup().assert_refused("peer.yml has settings only for profiles");
    setup().environment("b").assert_protected();
    setup().environment("default").assert_open();
}

#[test]
fn a_cloud_platform_selects_documents() {
    let on = |name| yaml(&format!("spring.config.activate.on-cloud-platform: {name}\n{PASSWORD}"));
    on("kubernetes").environment("default").assert_open();
    on("kubernetes").variable("KUBERNETES_SERVICE_HOST", "a").assert_protected();
    on("kubernetes").define("spring.main.cloud-platform=KUBERNETES").assert_protected();
    on("cloud-foundry").variable("VCAP_APPLICATION", "{}").assert_protected();
}

#[test]
fn each_variable_beats_those_before_it() {
    let variables = [
        ("SERVER_PORT", "0"),
        ("JAVA_TOOL_OPTIONS", "-Dserver.port=1"),
        ("JDK_JAVA_OPTIONS", "-Dserver.port=2"),
        ("JAVA_OPTS", "-Dserver.port=3"),
        ("_JAVA_OPTIONS", "-Dserver.port=4"),
        ("SPRING_APPLICATION_JSON", r#"{"server": {"port": 5}}"#),
        ("RUN_ARGS", "--server.port=6"),
    ];
    for strongest in 0..variables.len() {
        let given = variables[..=strongest].iter().rev();
        let setup = given.fold(yaml(""), |setup, (name, value)| setup.variable(name, value));
        assert_eq!(usize::from(setup.port()), strongest);
    }
}

#[test]
fn json_may_be_an_option_and_its_null_waives_nothing() {
    let json = r#"-Dspring.application.json='{"spring.security.user.password": "s3cret"}'"#;
    yaml("").variable("JAVA_TOOL_OPTIONS", json).assert_protected();
    let null = r#"{"spring.security.user.password": null}"#;
    yaml(PASSWORD).variable("SPRING_APPLICATION_JSON", null).assert_protected();
    yaml("")
        .variable("SPRING_APPLICATION_JSON", "{s3cret")
        .assert_refused("expected a JSON object");
}

#[test]
fn without_a_spring_file_variables_protect_the_port_and_never_move_it() {
    for file in [&[][..], &[("eureka-server.properties", "")]] {
        for (name, value) in [
            ("SPRING_SECURITY_USER_PASSWORD", "s3cret"),
            ("JAVA_TOOL_OPTIONS", PASSWORD_OPTION),
            ("SPRING_APPLICATION_JSON", r#"{"spring.security.user.password": "s3cret"}"#),
        ] {
            files(file).variable(name, value).assert_protected();
        }
        let moved = files(file).variable("JAVA_OPTS", "-Dserver.address=:: -Dserver.port=1");
        assert_eq!(moved.config().address.to_string(), "127.0.0.1:8761");
        files(file).variable("SERVER_SSL_KEY-STORE", "absent").assert_refused("TLS on the HTTP");
        let pointed = || files(file).variable("SPRING_CONFIG_LOCATION", "etc/");
        pointed().assert_refused("only if --eureka-config names one");
        pointed().define("spring.config.location=").assert_open();
    }
    let netflix =
        [("eureka-server.properties", ""), ("eureka-server-a.properties", "eureka.port=1")];
    assert_eq!(files(&netflix).variable("CATALINA_OPTS", "-Deureka.environment=a").port(), 1);
}

#[test]
fn a_broken_link_or_another_login_where_spring_might_have_looked_stops_the_start() {
    let linked = files(&[("jar/application.yml", "")]);
    std::os::unix::fs::symlink("absent", linked.directory.path().join("application.yml")).unwrap();
    linked.assert_refused("application.yml may protect the port");
    files(&[("jar/application.yml", ""), ("application.yml", "keycloak.realm: a")])
        .assert_refused("application.yml may protect the port");
}

#[test]
fn a_protection_in_a_file_that_spring_might_have_read_stops_the_start() {
    for (named, other) in [
        ("jar/application.yml", "config/application.yml"),
        ("registry.yml", "config/application.yml"),
        ("p/config/x/application.yml", "p/application.yml"),
        ("p/config/x/application.yml", "p/config/y/application-default.yml"),
        ("p/config/x/../x/application.yml", "p/config/bootstrap.yml"),
        ("p/src/main/resources/application.yml", "p/config/application.yml"),
        ("p/target/classes/config/application.yml", "p/application.yml"),
    ] {
        let setup = |text| files(&[(named, ""), (other, text)]);
        setup(PASSWORD).assert_refused(&format!("{other} may protect the port"));
        let both = format!("spring.config.additional-location={other}");
        setup(PASSWORD).define(&both).assert_protected();
        setup(PASSWORD).define(&format!("spring.config.location={named}")).assert_open();
        let config = setup("server.port: 1").config();
        assert_eq!((config.address.port(), config.credentials), (8080, None));
    }
    files(&[("p/x/application.yml", ""), ("p/application.yml", PASSWORD)]).assert_open();
}

#[test]
fn a_protection_in_a_replaced_profile_stops_the_start() {
    let setups: [fn(&str, &str) -> Setup; 3] = [
        |a, b| {
            let base = ("application.yml", "spring.profiles.active: a");
            files(&[("application-b.yml", b), base, ("application-a.yml", a)])
        },
        |a, b| {
            let all = [("application.yml", ""), ("application-a.yml", a), ("application-b.yml", b)];
            files(&all).variable("SPRING_PROFILES_ACTIVE", "a").environment("b")
        },
        |a, b| {
            let parts = format!("spring.profiles: a\n{a}\n---\nspring.profiles: b\n{b}");
            yaml(&format!("spring.profiles.active: a\n---\n{parts}")).environment("b")
        },
    ];
    let ways_out = "--eureka-environment a,b adds them, and -Dspring.profiles.active=b leaves";
    for setup in setups {
        for protection in [
            PASSWORD,
            "spring.security.user.password: ${unset}",
            "spring.security.user.password: 'no'",
            "keycloak.realm: a",
            "server.address: 127.0.0.1",
            "server.ssl.client-auth: need",
            "spring.config.import: optional:vault://",
            "spring.config.import: absent.yml",
        ] {
            setup(protection, "").assert_refused(ways_out);
            setup(protection, "").define("spring.profiles.active=b").assert_open();
        }
        setup(PASSWORD, "").environment("a,b").assert_protected();
        assert_eq!(setup("server.port: 1", "server.port: 2").environment("a,b").port(), 2);
        setup("spring.security.user.password: other", PASSWORD).assert_protected();
        setup(PASSWORD, "").variable("SPRING_SECURITY_USER_PASSWORD", "s3cret").assert_protected();
        setup("server.ssl.enabled: false", "").assert_open();
    }
    let waived = "spring.config.import: 'configserver:'\nspring.cloud.config.enabled: false";
    setups[0]("spring.config.import: optional:vault://", waived).assert_refused(ways_out);
    let with_default = || with_password_in("application-default.yml", "");
    with_default().environment("b").assert_refused("--eureka-environment default,b adds");
    with_default().variable("SPRING_PROFILES_ACTIVE", "b").assert_open();
    yaml("spring.profiles.active: '@profile@'").environment("b").assert_open();
}

#[test]
fn a_protection_under_a_variables_name_in_a_file_stops_the_start() {
    const NAME: &str = "SPRING_SECURITY_USER_PASSWORD";
    let setup = |line: &str, rest: &str| {
        let text = format!("spring.config.import: optional:file:.env[.properties]\n{rest}");
        files(&[("application.yml", &text), (".env", &format!("{line}\nexport OTHER=1"))])
    };
    for line in [format!("{NAME}=s3cret"), format!("export {NAME}=s3cret")] {
        setup(&line, "").assert_refused(&format!("-D{NAME}= starts without it"));
        setup(&line, "").define(&format!("{NAME}=")).assert_open();
        setup(&line, "").variable(NAME, "s3cret").assert_protected();
    }
    let user = format!("spring.security.user.password: ${{{NAME}}}");
    setup(&format!("{NAME}=s3cret"), &user).assert_protected();
    for line in ["SPRING_PROFILES_ACTIVE=a", "SERVER_ADDRESS=::1", "server_ssl_key_store=a"] {
        setup(line, "").assert_refused("counts only as an environment variable");
    }
    setup("DATABASE_PASSWORD=s3cret", "").assert_open();
    yaml("").variable("JAVA_OPTS", &format!("-D{NAME}=s3cret")).assert_refused("counts only as");
}

#[test]
fn the_keys_from_before_spring_boot_2_give_the_password() {
    let old = yaml("security.user: {password: s3cret, role: A}");
    old.variable("SECURITY_USERPASSWORD", "another program's").assert_protected();
    yaml(&format!("spring.security.basic.enabled: false\n{PASSWORD}")).assert_protected();
    yaml("security.basic.enabled: true").assert_refused("has no password");
}

#[test]
fn an_old_password_beside_a_switch_that_is_off_stops_the_start() {
    let with = |switch, password| {
        yaml(&format!("security: {{basic.enabled: {switch}, user.password: '{password}'}}"))
    };
    with(false, "s3cret").assert_refused("-Dsecurity.basic.enabled=true requires it");
    with(true, "s3cret").assert_protected();
    with(false, "").assert_open();
    yaml(&format!("security: {{basic.enabled: false, user.password: old}}\n{PASSWORD}"))
        .assert_protected();
}
