limiters:
  edge:
    rules:
      - name: address
        limit: 100/minute
  api:
    rules:
      - name: user
        key: user
        limit: 3/day
  login:
    preset:
      name: login
      account: {username: {field: username}}
      refund: 200
