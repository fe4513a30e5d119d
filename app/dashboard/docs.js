// Swagger UI for the service's OpenAPI document.

// By default, Swagger UI sends the document's URL to a public validator.
SwaggerUIBundle({ url: "openapi.json", dom_id: "#api", deepLinking: true, validatorUrl: null });
