# yaml-language-server: $schema=../../core/policy/schema.json
#
# Edit this file while the example runs. A save is in force within three seconds,
# and a mistake is logged while the last good limits stay.
limiters:
  api:
    rules:
      - name: address
        limit: 600/minute
      - name: login
        routes: ["POST /login"]
        limit: 5/5m
      - name: search
        routes: ["GET /items/{id}", "/reports/*"]
        key: tenant
        plan_by: plan
        plans:
          pro: 20/minute
        limit: 3/minute
