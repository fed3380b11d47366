static_resources:
  listeners:
    - address: { socket_address: { address: 127.0.0.1, port_value: @PROXY@ } }
      filter_chains:
        - filters:
            - name: http
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: proxy
                generate_request_id: false
                http_filters:
                  #ask - name: ask
                  #ask   typed_config:
                  #ask     "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
                  #ask     http_service: { server_uri: { uri: "http://elector", cluster: elector, timeout: 10s } }
                  - name: router
                    typed_config: { "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router }
                route_config:
                  request_headers_to_add:
                    - header: { key: picket-fence, value: "12" }
                    - header: { key: picket-shard, value: bench/main/0 }
                  virtual_hosts:
                    - { name: all, domains: ["*"], routes: [{ match: { prefix: / }, route: { cluster: origin } }] }
  clusters:
    - name: origin
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          use_downstream_protocol_config: { http_protocol_options: {}, http2_protocol_options: {} }
      #tls transport_socket:
      #tls   name: tls
      #tls   typed_config: { "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext }
      load_assignment:
        cluster_name: origin
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: @ORIGIN@ } } }
    - name: elector
      load_assignment:
        cluster_name: elector
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: @ELECTOR@ } } }
