repo:
  namespace: relight
  api: v2.0
