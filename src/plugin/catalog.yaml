# The plugins that a kubeconfig may call, and with what. docs/plugins.md describes the format.
#
# Nothing may be listed here that names a program to run, a file to read, or a host that is sent
# one of the pod's secrets.

- name: eks
  provider: EKS
  commands: [aws]
  subcommand: [eks, get-token]
  fallback: kubeporter-eks
  flags:
    --cluster-name: name
    --cluster-id: name
    --region: word
    --role-arn: name
    --profile: name
    --output: [json]
    --no-cli-pager: ignore-switch
  aliases: {--role: --role-arn}
  env: &aws-env
    AWS_PROFILE: name
    AWS_DEFAULT_PROFILE: name
    AWS_REGION: word
    AWS_DEFAULT_REGION: word
    AWS_STS_REGIONAL_ENDPOINTS: [regional, legacy]
    AWS_USE_FIPS_ENDPOINT: word
    AWS_SDK_LOAD_CONFIG: word
    AWS_DEFAULT_OUTPUT: [json]
    AWS_ACCESS_KEY_ID: any
    AWS_SECRET_ACCESS_KEY: any
    AWS_SESSION_TOKEN: any
    AWS_PAGER: ignore
  withhold: &aws-withhold
    - when: [AWS_PROFILE, AWS_DEFAULT_PROFILE]
      unless: [default]
      variables: [AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_WEB_IDENTITY_TOKEN_FILE, AWS_ROLE_ARN]
      # Or a profile with no credentials would lead to the node's role.
      instead: &no-node-role {AWS_EC2_METADATA_DISABLED: "true"}
    - when: [--profile]
      variables: [AWS_WEB_IDENTITY_TOKEN_FILE, AWS_ROLE_ARN]
      instead: *no-node-role
    - when: [AWS_PROFILE, AWS_DEFAULT_PROFILE, AWS_ACCESS_KEY_ID]
      unless: [default]
      variables: [AWS_SECRET_ACCESS_KEY, AWS_SESSION_TOKEN, AWS_SECURITY_TOKEN, AWS_CREDENTIAL_EXPIRATION]
    - when: [AWS_PROFILE, AWS_DEFAULT_PROFILE]
      variables: [AWS_PROFILE, AWS_DEFAULT_PROFILE]
  files: [{path: .aws}]
  login: &aws-login
    prompts: [Error loading SSO Token, aws sso login, Token has expired and refresh failed, Enter MFA code, MFA token code]
    fix: give the pod an AWS identity (IRSA, Pod Identity or keys) and use no profile that needs SSO or MFA
  hints: &aws-hints
    Unable to locate credentials: >-
      give the pod an AWS identity (IRSA or Pod Identity) and name no profile in the stanza,
      or mount a ~/.aws with credentials in the sidecar
    environment variable not set: &sourced write --profile NAME for AWS_PROFILE, which is run without the sidecar's keys
    No credentials found in credential_source: *sourced
    could not be found: mount a ~/.aws that defines the profile in the sidecar

- name: eks-authenticator
  provider: EKS
  commands: [aws-iam-authenticator]
  subcommand: [token]
  fallback: kubeporter-eks
  flags:
    --cluster-id: name
    --role: name
    --region: word
    --external-id: name
    --session-name: name
    --forward-session-name: switch
    --cache: ignore-switch
  aliases: {-i: --cluster-id, -r: --role, -e: --external-id, -s: --session-name}
  env: *aws-env
  withhold: *aws-withhold
  files: [{path: .aws}]
  login: *aws-login
  hints: *aws-hints

- name: gke
  provider: GKE
  commands: [gke-gcloud-auth-plugin]
  flags:
    --use_application_default_credentials: switch
    --account: name
    --impersonate_service_account: name
    --use_edge_cloud: switch
    --project: name
    --location: word
    --cluster: name
  env:
    CLOUDSDK_ACTIVE_CONFIG_NAME: word
    CLOUDSDK_CORE_ACCOUNT: name
    CLOUDSDK_CORE_PROJECT: name
    CLOUDSDK_AUTH_IMPERSONATE_SERVICE_ACCOUNT: name
    USE_GKE_GCLOUD_AUTH_PLUGIN: ignore
  # Each switch ignores all that is listed for it, so the token would be another identity's.
  conflicts:
    --use_edge_cloud: [--account]
    --use_application_default_credentials:
      - --account
      - --impersonate_service_account
      - --use_edge_cloud
      - CLOUDSDK_ACTIVE_CONFIG_NAME
      - CLOUDSDK_CORE_ACCOUNT
      - CLOUDSDK_AUTH_IMPERSONATE_SERVICE_ACCOUNT
  withhold:
    - when: [--account, CLOUDSDK_CORE_ACCOUNT, CLOUDSDK_ACTIVE_CONFIG_NAME]
      unless: [default]
      variables:
        - CLOUDSDK_CORE_ACCOUNT
        - CLOUDSDK_AUTH_IMPERSONATE_SERVICE_ACCOUNT
        - CLOUDSDK_AUTH_CREDENTIAL_FILE_OVERRIDE
        - CLOUDSDK_AUTH_ACCESS_TOKEN
        - CLOUDSDK_AUTH_ACCESS_TOKEN_FILE
    # The plugin returns this one without calling gcloud. The others only say who impersonates.
    - when: [--impersonate_service_account, CLOUDSDK_AUTH_IMPERSONATE_SERVICE_ACCOUNT]
      variables: [CLOUDSDK_AUTH_ACCESS_TOKEN]
    # gcloud takes an unknown configuration for an empty one, and goes on to the node's account.
    - when: [CLOUDSDK_ACTIVE_CONFIG_NAME]
      unless: [default]
      set: {CLOUDSDK_CORE_CHECK_GCE_METADATA: "false"}
  without: {program: gcloud, add: --use_application_default_credentials}
  files: [{path: .config/gcloud, variable: CLOUDSDK_CONFIG}]
  login:
    prompts: [gcloud auth login, Reauthentication]
    fix: >-
      give the pod a Google identity (Workload Identity, or a key named by GOOGLE_APPLICATION_CREDENTIALS)
      and add --use_application_default_credentials to the stanza
  hints:
    executable file not found: this stanza chooses an account, which needs gcloud in the sidecar's image
    could not find default credentials: >-
      give the pod a Google identity (Workload Identity, or a key named by GOOGLE_APPLICATION_CREDENTIALS)

- name: aks
  provider: AKS
  commands: [kubelogin]
  subcommand: [get-token]
  flags:
    --login: word
    --server-id: name
    --client-id: name
    --tenant-id: name
    --subscription: name
    --environment: word
    --client-secret: any
    --client-certificate-password: any
    --username: any
    --password: any
    --identity-resource-id: name
    --azure-pipelines-service-connection-id: name
    --pop-enabled: switch
    --pop-claims: name
    --legacy: switch
    --timeout: name
    --use-azurerm-env-vars: switch
    --disable-environment-override: switch
    --disable-instance-discovery: switch
    # Together, the first two would send any file to any host.
    --authority-host: {from-pod: AZURE_AUTHORITY_HOST}
    --federated-token-file: {from-pod: AZURE_FEDERATED_TOKEN_FILE}
    --client-certificate: {from-pod: AZURE_CLIENT_CERTIFICATE_PATH}
    --cache-dir: ignore
    --token-cache-dir: ignore
    --redirect-url: ignore
    --login-hint: ignore
  aliases: {-l: --login, -t: --tenant-id, -e: --environment, -s: --subscription}
  env:
    AAD_LOGIN_METHOD: word
    AAD_SERVICE_PRINCIPAL_CLIENT_ID: name
    AAD_SERVICE_PRINCIPAL_CLIENT_SECRET: any
    AAD_USER_PRINCIPAL_NAME: any
    AAD_USER_PRINCIPAL_PASSWORD: any
    AZURE_CLIENT_ID: name
    AZURE_CLIENT_SECRET: any
    AZURE_TENANT_ID: name
    AZURE_USERNAME: any
    AZURE_PASSWORD: any
    ARM_CLIENT_ID: name
    ARM_CLIENT_SECRET: any
    ARM_TENANT_ID: name
    AZURE_CONFIG_DIR: ignore
  withhold:
    - when: [--client-id, --identity-resource-id, AAD_SERVICE_PRINCIPAL_CLIENT_ID, AZURE_CLIENT_ID, ARM_CLIENT_ID]
      # AKS's public client, which convert-kubeconfig leaves in a stanza for the variables to replace.
      unless: [80faf920-1908-4b52-b5ef-a8e7bedfc67a]
      variables: [AAD_LOGIN_METHOD, AAD_SERVICE_PRINCIPAL_CLIENT_ID, AZURE_CLIENT_ID, ARM_CLIENT_ID]
    - when: [--client-secret, AAD_SERVICE_PRINCIPAL_CLIENT_SECRET, AZURE_CLIENT_SECRET, ARM_CLIENT_SECRET]
      variables: [AAD_SERVICE_PRINCIPAL_CLIENT_SECRET, AZURE_CLIENT_SECRET, ARM_CLIENT_SECRET]
    - when: [--username, AAD_USER_PRINCIPAL_NAME, AZURE_USERNAME]
      variables: [AAD_LOGIN_METHOD, AAD_USER_PRINCIPAL_NAME, AZURE_USERNAME]
    - when: [--password, AAD_USER_PRINCIPAL_PASSWORD, AZURE_PASSWORD]
      variables: [AAD_USER_PRINCIPAL_PASSWORD, AZURE_PASSWORD]
    - when: [--tenant-id]
      variables: [AZURE_TENANT_ID, ARM_TENANT_ID]
  files: [{path: .azure, variable: AZURE_CONFIG_DIR}, {path: .azd, variable: AZD_CONFIG_DIR}]
  login:
    mode:
      flag: --login
      default: devicecode
      variable: AAD_LOGIN_METHOD
      variable-unless: --disable-environment-override
      need-a-person: [devicecode, interactive]
    prompts: [az login, azd auth login]
    fix: >-
      set AAD_LOGIN_METHOD on the sidecar to workloadidentity, msi or spn and give the pod that identity,
      or run `kubelogin convert-kubeconfig --login MODE` on the kubeconfig

- name: oidc
  provider: OIDC
  # Its other name is also Azure's, so the program is looked up under the first name only.
  commands: [kubectl-oidc_login, kubelogin]
  marker: --oidc-issuer-url
  subcommand: [get-token]
  add: [--skip-open-browser]
  flags:
    --oidc-issuer-url: any
    --oidc-client-id: any
    --oidc-client-secret: any
    --oidc-extra-scope: any
    --oidc-redirect-url: any
    --oidc-redirect-url-hostname: any
    --oidc-redirect-url-authcode-keyboard: any
    --oidc-request-header: any
    --oidc-auth-request-extra-params: any
    --oidc-pkce-method: word
    --oidc-use-pkce: switch
    --oidc-use-access-token: switch
    --grant-type: word
    --username: any
    --password: any
    --force-refresh: switch
    --certificate-authority: {from-pod: SSL_CERT_FILE}
    --certificate-authority-data: any
    --insecure-skip-tls-verify: switch
    --tls-renegotiation-once: switch
    --tls-renegotiation-freely: switch
    --skip-open-browser: ignore-switch
    --token-cache-dir: ignore
    --token-cache-storage: ignore
    --listen-address: ignore
    --local-server-cert: ignore
    --local-server-key: ignore
    --authentication-timeout-sec: ignore
    --open-url-after-authentication: ignore
    --v: ignore
  aliases: {-v: --v}
  # A refresh token from an earlier login. The plugin keys it by issuer, client and user.
  files: [{path: .kube/cache/oidc-login}]
  login:
    prompts: [Please visit the following URL, Please enter the following code, "Enter code:", "Username:", "Password:"]
    fix: >-
      use --grant-type=client-credentials, or --username with --password,
      or mount ~/.kube/cache/oidc-login from a finished login in the sidecar

- name: digitalocean
  provider: DigitalOcean
  commands: [doctl]
  subcommand: [kubernetes, cluster, kubeconfig, exec-credential]
  arguments: [word]
  flags:
    --version: word
    --context: name
    --access-token: any
    --sso-issuer-url: any
    --sso-client-id: any
    --sso-local-server-port: ignore
  env:
    DIGITALOCEAN_ACCESS_TOKEN: any
    DIGITALOCEAN_CONTEXT: name
  withhold:
    # In any other context, doctl ignores the token.
    - when: [--access-token, DIGITALOCEAN_ACCESS_TOKEN]
      set: {DIGITALOCEAN_CONTEXT: default}
  # Not the whole directory: the cache in it is keyed by cluster, not by account.
  files: [{path: .config/doctl/config.yaml}]
  login:
    flags: [--sso-issuer-url]
    fix: save the kubeconfig again with an API token in place of single sign-on
  hints:
    access token is required: >-
      set DIGITALOCEAN_ACCESS_TOKEN on the sidecar and use --context=default, or mount ~/.config/doctl/config.yaml in it

- name: oci
  provider: OCI
  commands: [oci]
  subcommand: [ce, cluster, generate-token]
  flags:
    --cluster-id: name
    --region: word
    --profile: name
    --auth: word
  env:
    OCI_CLI_PROFILE: name
    OCI_CLI_AUTH: word
    OCI_CLI_REGION: word
    OCI_CLI_SUPPRESS_FILE_PERMISSIONS_WARNING: word
    SUPPRESS_LABEL_WARNING: word
  withhold:
    - when: [--profile, OCI_CLI_PROFILE]
      unless: [DEFAULT]
      variables:
        - OCI_CLI_AUTH
        - OCI_CLI_USER
        - OCI_CLI_TENANCY
        - OCI_CLI_FINGERPRINT
        - OCI_CLI_KEY_FILE
        - OCI_CLI_KEY_CONTENT
        - OCI_CLI_SECURITY_TOKEN_FILE
        - OCI_CLI_DELEGATION_TOKEN_FILE
  files: [{path: .oci}]
  login:
    prompts: [Do you want to re-authenticate, Could not find config file, Private key passphrase]
    fix: mount a ~/.oci with an API key in the sidecar, or set OCI_CLI_AUTH on it to a principal that the pod has

- name: nebius
  provider: Nebius
  commands: [nebius]
  subcommand: [mk8s, v1, cluster, get-token]
  flags:
    --format: [json]
    --profile: name
  env:
    NEBIUS_PROFILE: name
  withhold:
    - when: [--profile, NEBIUS_PROFILE]
      variables: [NEBIUS_IAM_TOKEN, NEBIUS_IAM_TOKEN_FILE, NEBIUS_IMPERSONATE_SERVICE_ACCOUNT_ID]
  files: [{path: .nebius}]
  login:
    prompts: [Switch to your browser]
    fix: mount a ~/.nebius whose profile uses a service account in the sidecar

- name: teleport
  provider: Teleport
  commands: [tsh]
  subcommand: [kube, credentials]
  flags:
    --kube-cluster: name
    --teleport-cluster: name
    --proxy: name
    --insecure: switch
  env:
    TELEPORT_HOME: ignore
  # Or the proxy that a stanza names could have tsh download and run another release of itself.
  defaults: {TELEPORT_TOOLS_VERSION: "off"}
  files: [{path: .tsh, variable: TELEPORT_HOME}]
  login:
    prompts: [Not logged in, If browser window does not open, Enter password, not a terminal, Having problems with relogin]
    fix: >-
      mount a ~/.tsh with a live session in the sidecar,
      or use a kubeconfig that Teleport's Machine ID wrote with disable_exec_plugin
