apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: greetings.greeter.example.com
spec:
  group: greeter.example.com
  scope: Namespaced
  names:
    kind: Greeting
    listKind: GreetingList
    plural: greetings
    singular: greeting
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Message
          type: string
          jsonPath: .status.message
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [name]
              properties:
                name:
                  description: Whom to greet.
                  type: string
                  minLength: 1
                language:
                  description: The language of the greeting.
                  type: string
                  enum: [en, es, fr]
                  default: en
            status:
              type: object
              properties:
                message:
                  description: The greeting, as written to the ConfigMap.
                  type: string
