# promtool test rules deploy/prometheus/alerts.test.yml
# Each test has a series that must fire and one that must not, and a time at which it is too early.
rule_files: [../helm/fedra/alerts.yml]

tests:
  - name: a stalled run, but neither a moving nor a finished one
    interval: 1m
    input_series:
      - {series: 'fedra_run_active{instance="stalled"}', values: 1x60}
      - {series: 'fedra_run_progress_timestamp_seconds{instance="stalled"}', values: 0x60}
      - {series: 'fedra_run_active{instance="moving"}', values: 1x60}
      - {series: 'fedra_run_progress_timestamp_seconds{instance="moving"}', values: 0+60x60}
      - {series: 'fedra_run_active{instance="finished"}', values: 0x60}
      - {series: 'fedra_run_progress_timestamp_seconds{instance="finished"}', values: 0x60}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 29m}
      - expr: ALERTS
        eval_time: 31m
        exp_samples:
          - labels: ALERTS{alertname="FedraRunStalled", alertstate="firing", severity="warning", instance="stalled"}
            value: 1

  - name: a site that is rejected in a row or often, but neither an unlucky nor a suspended one
    interval: 1m
    input_series:
      - {series: fedra_round_duration_seconds_count, values: 20+1x5}
      - {series: 'fedra_site_consecutive_rejections{site="turned"}', values: 0+1x5}
      - {series: 'fedra_site_rejections_total{site="turned"}', values: 0+1x5}
      - {series: 'fedra_site_consecutive_rejections{site="sly"}', values: 0 1 0 1 2 0}
      - {series: 'fedra_site_rejections_total{site="sly"}', values: 6 7 7 8 9 9}
      - {series: 'fedra_site_consecutive_rejections{site="unlucky"}', values: 1 2 0 1 2 0}
      - {series: 'fedra_site_rejections_total{site="unlucky"}', values: 1 2 2 3 4 4}
      - {series: 'fedra_site_rejections_total{site="suspended"}', values: 19x5}
    alert_rule_test:
      - {alertname: FedraSiteRejectedRepeatedly, eval_time: 2m}
      - alertname: FedraSiteRejectedRepeatedly
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, site: turned}
            exp_annotations:
              summary: The defence keeps rejecting the updates of turned.
              action: &action Read the reasons with `fedra sites history`, then ask the site or suspend it.
          - exp_labels: {severity: warning, site: sly}
            exp_annotations:
              summary: The defence keeps rejecting the updates of sly.
              action: *action

  - name: a drop in accuracy, but neither a wobble nor the start of a new run
    interval: 1m
    input_series:
      - {series: 'fedra_model_quality_ratio{instance="drop", figure="accuracy"}', values: 0.95x9 0.7x20}
      - {series: 'fedra_round_number{instance="drop"}', values: 1+1x30}
      - {series: 'fedra_model_quality_ratio{instance="wobble", figure="accuracy"}', values: 0.95x9 0.9x20}
      - {series: 'fedra_round_number{instance="wobble"}', values: 1+1x30}
      - {series: 'fedra_model_quality_ratio{instance="new", figure="accuracy"}', values: 0.95x9 0.3x20}
      - {series: 'fedra_round_number{instance="new"}', values: 15x9 1x20}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 12m}
      - expr: ALERTS
        eval_time: 20m
        exp_samples:
          - labels: ALERTS{alertname="FedraQualityDropped", alertstate="firing", severity="warning", instance="drop", figure="accuracy"}
            value: 1

  - name: a certificate with ten days left, but not one with forty
    interval: 1m
    input_series:
      - {series: 'fedra_certificate_expiry_timestamp_seconds{role="defense"}', values: 864000x30}
      - {series: 'fedra_certificate_expiry_timestamp_seconds{role="site"}', values: 3456000x30}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 10m}
      - expr: ALERTS
        eval_time: 20m
        exp_samples:
          - labels: ALERTS{alertname="FedraCertificateNearExpiry", alertstate="firing", severity="critical", role="defense"}
            value: 1

  - name: an extractor that fails often, but neither a busy one nor one bad file
    interval: 1m
    input_series:
      - {series: 'fedra_extractions_total{instance="failing", outcome="failed"}', values: 0+10x30}
      - {series: 'fedra_extractions_total{instance="failing", outcome="parsed"}', values: 0+10x30}
      - {series: 'fedra_extractions_total{instance="busy", outcome="failed"}', values: 0+10x30}
      - {series: 'fedra_extractions_total{instance="busy", outcome="parsed"}', values: 0+1000x30}
      - {series: 'fedra_extractions_total{instance="quiet", outcome="failed"}', values: 0x4 1x25}
      - {series: 'fedra_extractions_total{instance="quiet", outcome="parsed"}', values: 0x30}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 3m}
      - expr: ALERTS
        eval_time: 15m
        exp_samples:
          - labels: ALERTS{alertname="FedraExtractorFailing", alertstate="firing", severity="warning", instance="failing"}
            value: 1

  - name: a service that is down, but neither one that restarts nor another program
    interval: 1m
    input_series:
      - {series: 'up{job="fedra-defense"}', values: 1 0x10}
      - {series: 'up{job="fedra-site"}', values: 1 0 0 1x8}
      - {series: 'up{job="other"}', values: 0x11}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 3m}
      - expr: ALERTS
        eval_time: 8m
        exp_samples:
          - labels: ALERTS{alertname="FedraServiceDown", alertstate="firing", severity="critical", job="fedra-defense"}
            value: 1
