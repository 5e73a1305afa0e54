# Prometheus' alert rules, for the chart and for docker-compose.yml.
# Their tests are in deploy/prometheus/alerts.test.yml.
groups:
  - name: fedra
    rules:
      - alert: FedraRunStalled
        # A round waits ten minutes for slow sites by default.
        expr: time() - fedra_run_progress_timestamp_seconds > 30 * 60 and fedra_run_active == 1
        labels: {severity: warning}
        annotations:
          summary: The run has not finished a round for 30 minutes.
          action: "`fedra run status` says what it waits for: sites, the defense service or the disk."

      - alert: FedraSiteRejectedRepeatedly
        # Three in a row or, for a poisoner that slips through now and then, in a third of all rounds.
        # Suspending or revoking a site ends its series of consecutive rejections, and so the alert.
        expr: |
          fedra_site_consecutive_rejections >= 3
          or fedra_site_consecutive_rejections
            and fedra_site_rejections_total >= 3
              > ignoring (site) group_left fedra_round_duration_seconds_count / 3
        labels: {severity: warning}
        annotations:
          summary: The defence keeps rejecting the updates of {{ $labels.site }}.
          action: Read the reasons with `fedra sites history`, then ask the site or suspend it.

      - alert: FedraQualityDropped
        # A new run starts from scratch, so its first rounds do not count.
        expr: |
          max_over_time(fedra_model_quality_ratio{figure="accuracy"}[1h]) - fedra_model_quality_ratio > 0.1
          and ignoring (figure) fedra_round_number > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The model's accuracy is more than 10 points below the last hour's best.
          action: Look for new sites or data before you approve it. `fedra models rollback` undoes a release.

      - alert: FedraCertificateNearExpiry
        expr: fedra_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.role }} certificate of {{ $labels.instance }} expires within 14 days.
          action: The service's log says why renewal fails. Replace a read-only one with `fedra identity issue`.

      - alert: FedraExtractorFailing
        expr: |
          sum without (outcome) (increase(fedra_extractions_total{outcome="failed"}[15m])) >= 5
          > 0.2 * sum without (outcome) (increase(fedra_extractions_total[15m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} fails on more than a fifth of its files."
          action: Read the causes in the site's log and scan results. Raise seconds_per_file or worker_memory_mb.

      - alert: FedraServiceDown
        expr: up{job=~"fedra-.+"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has not answered for five minutes."
          action: Read the end of its log and start it again. A run goes on from its last round.
