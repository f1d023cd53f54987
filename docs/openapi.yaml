openapi: 3.1.0
info:
  title: kubeporter
  version: "1"
  description: HTTP/1.1 on the unix socket `api.sock`.
  license: {name: Apache-2.0, identifier: Apache-2.0}
paths:
  /v1/token:
    get:
      summary: A context's bearer token
      parameters:
        - $ref: "#/components/parameters/context"
      responses:
        "200":
          description: The token. One with no expiry is given a minute.
          content: {application/json: {schema: {$ref: "#/components/schemas/Token"}}}
        default: {$ref: "#/components/responses/CredentialError"}
  /v1/credential:
    get:
      summary: A context's ExecCredential
      parameters:
        - $ref: "#/components/parameters/context"
        - $ref: "#/components/parameters/apiVersion"
        - {name: user, in: query, schema: {type: string}, description: A user of the kubeconfig instead of a context.}
        - {name: cluster, in: query, schema: {type: string}, description: The cluster that `user` will call.}
        - {name: serverSeal, in: query, schema: {type: string}, description: Copied from the published kubeconfig.}
        - {name: impersonationSeal, in: query, schema: {type: string}, description: Likewise.}
        - {name: proxy, in: query, schema: {type: boolean}, description: Return the API proxy's local token instead.}
      responses:
        "200": {$ref: "#/components/responses/ExecCredential"}
        default: {$ref: "#/components/responses/CredentialError"}
  /v1/refresh:
    post:
      summary: Report that the server refused a credential, and get a new one
      description: Callers share one plugin run. For 2 s after it, they get its result.
      parameters:
        - $ref: "#/components/parameters/context"
        - $ref: "#/components/parameters/apiVersion"
      responses:
        "200": {$ref: "#/components/responses/ExecCredential"}
        default: {$ref: "#/components/responses/CredentialError"}
  /v1/contexts:
    get:
      summary: Every context, with no secrets
      responses:
        "200":
          description: The contexts, by name.
          content: {application/json: {schema: {$ref: "#/components/schemas/Contexts"}}}
        "400": {$ref: "#/components/responses/NoParameters"}
  /v1/source:
    get:
      summary: The facts by which the kubectl front recognises the kubeconfig in service
      parameters:
        - $ref: "#/components/parameters/context"
      responses:
        "200":
          description: How the digest of the files is made is not part of the API.
          content: {application/json: {schema: {$ref: "#/components/schemas/Source"}}}
        default: {$ref: "#/components/responses/CredentialError"}
  /v1/tunnel:
    get:
      summary: Open a tunnel
      parameters:
        - $ref: "#/components/parameters/context"
        - $ref: "#/components/parameters/namespace"
        - $ref: "#/components/parameters/target"
        - $ref: "#/components/parameters/port"
        - $ref: "#/components/parameters/podRunningTimeout"
        - $ref: "#/components/parameters/serverSeal"
        - {name: Upgrade, in: header, required: true, schema: {enum: [tcp, tcp-fd]}}
      responses:
        "101":
          description: Raw bytes follow. With `tcp-fd`, the caller passes a socket and later reads an End.
          headers:
            Kubeporter-Tunnel-Id: {required: true, schema: {type: string}}
        default: {$ref: "#/components/responses/TunnelError"}
  /v1/target:
    get:
      summary: Where a tunnel would go now
      description: Proves that a tunnel is permitted and leaves a link warm. The pod sees no connection.
      parameters:
        - $ref: "#/components/parameters/context"
        - $ref: "#/components/parameters/namespace"
        - $ref: "#/components/parameters/target"
        - $ref: "#/components/parameters/port"
        - $ref: "#/components/parameters/podRunningTimeout"
        - $ref: "#/components/parameters/serverSeal"
      responses:
        "200":
          description: The pod and port.
          content: {application/json: {schema: {$ref: "#/components/schemas/Destination"}}}
        default: {$ref: "#/components/responses/TunnelError"}
  /v1/tunnels:
    get:
      summary: Live and recent tunnels
      responses:
        "200":
          description: Oldest first.
          content:
            application/json:
              schema:
                type: object
                required: [tunnels]
                properties:
                  tunnels: {type: array, items: {$ref: "#/components/schemas/Tunnel"}}
        "400": {$ref: "#/components/responses/NoParameters"}
  /v1/tunnels/{id}:
    get:
      summary: One tunnel
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
      responses:
        "200":
          description: The tunnel.
          content: {application/json: {schema: {$ref: "#/components/schemas/Tunnel"}}}
        "404":
          description: It ended long ago, or the sidecar has restarted.
          content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}
  /v1/proxy/{context}/{path}:
    get:
      summary: The Kubernetes API, authenticated
      description: Every method is relayed, with upgrades and streaming. `path` may hold slashes.
      parameters:
        - {name: context, in: path, required: true, schema: {type: string}}
        - {name: path, in: path, required: true, schema: {type: string}}
      responses:
        "502":
          description: The plugin failed, or the server could not be reached.
          content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}
        "503":
          description: The context is unknown or invalid, or the sidecar is starting or stopping.
          content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}
        default: {description: The API server's own answer.}
  /healthz:
    get:
      summary: Whether the sidecar is alive
      responses:
        "200": {description: It is., content: {text/plain: {}}}
  /readyz:
    get:
      summary: Whether a kubeconfig is published and no shutdown has begun
      responses:
        "200": {description: It is ready., content: {text/plain: {}}}
        "503":
          description: Why it is not.
          content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}
  /metrics:
    get:
      summary: Prometheus metrics
      responses:
        "200": {description: The metrics., content: {application/openmetrics-text: {}}}
components:
  parameters:
    context: {name: context, in: query, schema: {type: string}, description: The current context by default.}
    namespace: {name: namespace, in: query, schema: {type: string}, description: The context's by default.}
    target: {name: target, in: query, required: true, schema: {type: string}, description: "A pod's name, or KIND/NAME."}
    port: {name: port, in: query, required: true, schema: {type: string}, description: A number or a name.}
    podRunningTimeout:
      {name: podRunningTimeout, in: query, schema: {type: string, default: 1m}, description: The wait for a pod that is starting.}
    serverSeal:
      {name: serverSeal, in: query, schema: {type: string}, description: "From /v1/target. If the cluster's address and CA have both changed since, the answer is 409."}
    apiVersion:
      name: apiVersion
      in: query
      schema: {enum: [client.authentication.k8s.io/v1, client.authentication.k8s.io/v1beta1]}
  responses:
    ExecCredential:
      description: A token, a client certificate, or both.
      content: {application/json: {schema: {$ref: "#/components/schemas/ExecCredential"}}}
    NoParameters:
      description: This route takes no parameters and no body.
      content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}
    CredentialError:
      description: >-
        400, a bad query; 403, a caller that is not allowed, or a bare token for a context that impersonates;
        404, an unknown context; 409, a credential of another kind, or an outdated seal; 422, an invalid context; 502, the plugin
        failed; 503, the sidecar is starting or stopping.
      content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}
    TunnelError:
      description: >-
        400, a bad query; 403, forbidden by RBAC or an allow-list; 404, no such context, target or named port;
        409, the pod or job has ended, or an outdated seal; 422, an invalid context; 426, no Upgrade; 429, the cap on tunnels; 502, the
        plugin or the server failed; 503, no pod became ready, or the sidecar is starting or stopping; 504, the server did not answer.
      content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}
  schemas:
    Status:
      type: object
      required: [kind, apiVersion, status, message, reason, code]
      properties:
        kind: {enum: [Status]}
        apiVersion: {enum: [v1]}
        status: {enum: [Failure]}
        message: {type: string}
        reason: {type: string}
        code: {type: integer}
    Token:
      type: object
      required: [token, expirationTimestamp]
      properties:
        token: {type: string}
        expirationTimestamp: {type: string, format: date-time}
    ExecCredential:
      type: object
      required: [apiVersion, kind, status]
      properties:
        apiVersion: {type: string}
        kind: {enum: [ExecCredential]}
        status:
          type: object
          properties:
            token: {type: string}
            clientCertificateData: {type: string}
            clientKeyData: {type: string}
            expirationTimestamp: {type: string, format: date-time}
    Contexts:
      type: object
      required: [currentContext, kubeconfigError, contexts]
      properties:
        currentContext: {type: [string, "null"]}
        kubeconfigError: {type: [string, "null"], description: Why the file on disk is not the one in service.}
        contexts:
          type: array
          items:
            type: object
            required: [name, sshName, server, namespace, plugin, state, expirationTimestamp, lastError]
            properties:
              name: {type: string}
              sshName: {type: string, description: Its part of a host name for ssh.}
              server: {type: [string, "null"]}
              namespace: {type: string}
              plugin: {type: [string, "null"]}
              state: {enum: [ready, idle, failing, invalid], description: An idle context's plugin has not been needed.}
              expirationTimestamp: {type: [string, "null"], format: date-time}
              lastError: {type: [string, "null"]}
    Source:
      type: object
      required: [files, usesPlugin, namespace, inCluster]
      properties:
        files: {type: string}
        usesPlugin: {type: boolean}
        namespace: {type: [string, "null"]}
        inCluster: {type: boolean}
    Destination:
      type: object
      required: [context, namespace, pod, port, requestedPort, serverSeal]
      properties:
        context: {type: string}
        namespace: {type: string}
        pod: {type: string}
        port: {type: integer}
        requestedPort: {type: integer, description: "For a service, the service's own port."}
        serverSeal: {type: string, description: Stands for the context's cluster.}
    Tunnel:
      type: object
      required: [id, uid, context, namespace, target, pod, port, opened, bytesUp, bytesDown, end]
      properties:
        id: {type: string}
        uid: {type: [integer, "null"], description: A standing forward on TCP has none.}
        context: {type: string}
        namespace: {type: string}
        target: {type: string}
        pod: {type: string}
        port: {type: integer}
        opened: {type: string, format: date-time}
        bytesUp: {type: integer}
        bytesDown: {type: integer}
        end: {$ref: "#/components/schemas/End"}
    End:
      type: [object, "null"]
      description: Null while the tunnel is open.
      required: [reason, clean, message]
      properties:
        reason:
          enum: [caller-closed, unanswered, pod-closed, refused, pod-gone, pod-reset, cut-short, link-lost, caller-lost, shutdown]
        clean: {type: boolean, description: False if bytes may be missing.}
        message: {type: string}
