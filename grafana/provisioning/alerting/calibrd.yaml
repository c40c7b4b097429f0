# The service does the statistics. Each rule reads one 0/1 field of GET /status, and alerts once per calibrator.
# While calibrd does not answer they keep their last state, and the last rule fires instead.
apiVersion: 1
groups:
  - name: calibrd
    folder: calibrd
    interval: 5m
    rules:
      - uid: calibrd-miscalibrated
        title: Probabilities are miscalibrated
        condition: B
        for: 15m
        noDataState: OK
        execErrState: KeepLast
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.calibrator }} serves probabilities that its labels contradict. GET /status gives the reason."
        data:
          - refId: A
            datasourceUid: calibrd
            relativeTimeRange: {from: 600, to: 0}
            model:
              refId: A
              type: json
              source: url
              parser: backend
              format: table
              url: /status
              url_options: {method: GET}
              root_selector: ""
              columns:
                - {selector: name, text: calibrator, type: string}
                - {selector: alarm, text: alarm, type: number}
          - refId: B
            datasourceUid: __expr__
            model: {refId: B, type: threshold, expression: A, conditions: [{evaluator: {type: gt, params: [0]}}]}
      - uid: calibrd-group-miscalibrated
        title: A group is miscalibrated
        condition: B
        for: 15m
        noDataState: OK
        execErrState: KeepLast
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.calibrator }} serves a group probabilities that its labels contradict. GET /status names it."
        data:
          - refId: A
            datasourceUid: calibrd
            relativeTimeRange: {from: 600, to: 0}
            model:
              refId: A
              type: json
              source: url
              parser: backend
              format: table
              url: /status
              url_options: {method: GET}
              root_selector: ""
              columns:
                - {selector: name, text: calibrator, type: string}
                - {selector: group_alarm, text: group_alarm, type: number}
          - refId: B
            datasourceUid: __expr__
            model: {refId: B, type: threshold, expression: A, conditions: [{evaluator: {type: gt, params: [0]}}]}
      - uid: calibrd-score-shift
        title: Scores have shifted
        condition: B
        for: 15m
        noDataState: OK
        execErrState: KeepLast
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.calibrator }} gets scores unlike those that its live version was fitted on."
        data:
          - refId: A
            datasourceUid: calibrd
            relativeTimeRange: {from: 600, to: 0}
            model:
              refId: A
              type: json
              source: url
              parser: backend
              format: table
              url: /status
              url_options: {method: GET}
              root_selector: ""
              columns:
                - {selector: name, text: calibrator, type: string}
                - {selector: score_shift, text: score_shift, type: number}
          - refId: B
            datasourceUid: __expr__
            model: {refId: B, type: threshold, expression: A, conditions: [{evaluator: {type: gt, params: [0]}}]}
      - uid: calibrd-labels-stalled
        title: Labels have stalled
        condition: B
        for: 15m
        noDataState: OK
        execErrState: KeepLast
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.calibrator }} gets predictions but no labels, so it can neither alarm nor refit."
        data:
          - refId: A
            datasourceUid: calibrd
            relativeTimeRange: {from: 600, to: 0}
            model:
              refId: A
              type: json
              source: url
              parser: backend
              format: table
              url: /status
              url_options: {method: GET}
              root_selector: ""
              columns:
                - {selector: name, text: calibrator, type: string}
                - {selector: labels_stalled, text: labels_stalled, type: number}
          - refId: B
            datasourceUid: __expr__
            model: {refId: B, type: threshold, expression: A, conditions: [{evaluator: {type: gt, params: [0]}}]}
      - uid: calibrd-refit-overdue
        title: A refit is overdue
        condition: B
        for: 15m
        noDataState: OK
        execErrState: KeepLast
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.calibrator }} missed a scheduled refit, or its last refit failed."
        data:
          - refId: A
            datasourceUid: calibrd
            relativeTimeRange: {from: 600, to: 0}
            model:
              refId: A
              type: json
              source: url
              parser: backend
              format: table
              url: /status
              url_options: {method: GET}
              root_selector: ""
              columns:
                - {selector: name, text: calibrator, type: string}
                - {selector: refit_overdue, text: refit_overdue, type: number}
          - refId: B
            datasourceUid: __expr__
            model: {refId: B, type: threshold, expression: A, conditions: [{evaluator: {type: gt, params: [0]}}]}
      # No answer can pass this threshold, so only a failed query fires the rule.
      - uid: calibrd-does-not-answer
        title: calibrd does not answer
        condition: B
        for: 5m
        noDataState: OK
        execErrState: Alerting
        labels: {severity: critical}
        annotations:
          summary: "GET /status fails: calibrd or its database is down, or the key is wrong. The other rules are blind."
        data:
          - refId: A
            datasourceUid: calibrd
            relativeTimeRange: {from: 600, to: 0}
            model:
              refId: A
              type: json
              source: url
              parser: backend
              format: table
              url: /status
              url_options: {method: GET, params: [{key: limit, value: "1"}]}
              root_selector: ""
              columns:
                - {selector: name, text: calibrator, type: string}
                - {selector: alarm, text: alarm, type: number}
          - refId: B
            datasourceUid: __expr__
            model: {refId: B, type: threshold, expression: A, conditions: [{evaluator: {type: gt, params: [1]}}]}
